"""The `labctl` command. Each module of this package that has a `commands` list adds to it.

Nothing slow is imported at the top, where a Ctrl-C would end in a traceback.
"""

import contextlib
import importlib
import io
import signal
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import typer

INTERRUPTED = 130


def build_app() -> typer.Typer:
    import pkgutil

    import typer

    app = typer.Typer(
        help="Calibrate an optical neural network bench and train on it.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    for module in pkgutil.iter_modules(__path__):
        for command in getattr(importlib.import_module(f"{__name__}.{module.name}"), "commands", ()):
            app.command()(command)
    return app


@contextlib.contextmanager
def _quiet_after_ctrl_c() -> Iterator[None]:
    """A library that is interrupted while it loads may raise any error in place of `KeyboardInterrupt`."""
    presses: list[int] = []

    def on_ctrl_c(number: int, _frame: object) -> None:
        presses.append(number)
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        with contextlib.suppress(ValueError):  # outside the main thread
            signal.signal(signal.SIGINT, on_ctrl_c)
    try:
        yield
    except BaseException as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, KeyboardInterrupt):  # typer wraps it in its own exit
            cause = cause.__context__
        if isinstance(error, SystemExit) and error.code != INTERRUPTED:
            raise
        if not (presses or cause):
            raise
        for text in getattr(cause, "__notes__", ()):
            print(text, file=sys.stderr)
        sys.exit(INTERRUPTED)
    finally:
        with contextlib.suppress(ValueError):
            if signal.getsignal(signal.SIGINT) is on_ctrl_c:
                signal.signal(signal.SIGINT, signal.default_int_handler)


@_quiet_after_ctrl_c()
def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a redirected Windows console has no θ or ′
            stream.reconfigure(errors="backslashreplace")
    try:
        build_app()(arguments, prog_name="labctl")
    except Exception as error:
        from labctl.cli.common import note
        from labctl_drivers.errors import LabctlError, Refusal

        if not isinstance(error, LabctlError | OSError):
            raise
        # If making the bench safe failed too, that error hides the one that ended the work.
        errors, earlier = [error], error
        while not earlier.__suppress_context__ and isinstance(earlier.__context__, LabctlError):
            errors.insert(0, earlier := earlier.__context__)
        texts = ("\n".join([f"labctl: {each}", *getattr(each, "__notes__", ())]) for each in errors)
        note("\n".join(dict.fromkeys(texts)))
        sys.exit(error.exit_code if isinstance(error, LabctlError) else Refusal.exit_code)
