"""Grids of training runs on simulated benches, spread over Dask workers."""

from labctl.sweep.running import run_sweep

__all__ = ["run_sweep"]
