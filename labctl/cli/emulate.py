"""`labctl emulate`."""

import contextlib
import time
from pathlib import Path
from typing import Annotated

import typer

from labctl.cli.common import BenchOption, BenchSeedOption, JsonOption, emit


def emulate(
    write: Annotated[Path, typer.Option(metavar="FILE", help="The bench file to write.")],
    fast: Annotated[bool, typer.Option("--fast", help="Every exposure sees settled light at once.")] = False,
    state: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep a JSON file of what is switched on.")
    ] = None,
    bench: BenchOption = "sim",
    bench_seed: BenchSeedOption = None,
    camera: Annotated[
        str | None,
        typer.Option(metavar="DRIVER", help="basler (the default if installed), micromanager or opencv."),
    ] = None,
    valve: Annotated[str, typer.Option(metavar="DRIVER", help="The valve's drive.")] = "keysight-33500b",
    pty: Annotated[bool, typer.Option("--pty", help="Serial devices on ptys, not sockets.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Serve a simulated bench as instruments for the real drivers, until stopped."""
    from labctl.benchfile import load_bench
    from labctl.emulation import choose_models, emulating
    from labctl.safety.endings import Terminated, signals_as_exceptions

    source, models = load_bench(bench, bench_seed), choose_models(camera, valve, pty)
    with (
        contextlib.suppress(KeyboardInterrupt, Terminated),
        signals_as_exceptions(),
        emulating(source, models, fast, write, state) as document,
    ):
        drivers = {role: table["driver"] for role, table in document["devices"].items()}
        lines = [
            f"Serving {source.name} {'fast' if fast else 'at real speed'}. Ctrl-C stops it.",
            *(f"  {role:<15} {driver}" for role, driver in drivers.items()),
            f"In another shell: labctl check --bench {write}",
        ]
        emit({"file": str(write), "devices": drivers}, "\n".join(lines), as_json)
        while True:
            time.sleep(0.2)


commands = [emulate]
