"""From a name or a file to a connected bench."""

from os import PathLike

from labctl.bench.base import Bench
from labctl.bench.ideal import IdealBench
from labctl.benchfile import BenchFile, load_bench, merge, parse_bench


def open_bench(bench: str | PathLike[str] | BenchFile = "sim", seed: int | None = None) -> Bench:
    """Connect to a preset or a bench file, with nothing switched on. `seed` draws another simulated bench."""
    if not isinstance(bench, BenchFile):
        bench = load_bench(bench, seed)
    elif seed is not None:
        bench = parse_bench(merge(bench.document, {"simulation": {"seed": seed}}), bench.folder)
    if bench.ideal:
        return IdealBench(bench)
    from labctl.bench.optical import OpticalBench

    return OpticalBench(bench)
