"""Benches as users call them: open one, calibrate it, and send networks through it."""

from labctl.bench.base import Bench
from labctl.bench.opening import open_bench

__all__ = ["Bench", "open_bench"]
