"""Bench files: what a bench is made of."""

from labctl.benchfile.loading import PRESETS, load_bench, merge, parse_bench
from labctl.benchfile.model import BenchFile

__all__ = ["PRESETS", "BenchFile", "load_bench", "merge", "parse_bench"]
