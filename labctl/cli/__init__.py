"""The `labctl` command. Each module of this package that has a `commands` list adds to it."""

import importlib
import io
import pkgutil
import sys

import typer

from labctl.cli.common import note


def build_app() -> typer.Typer:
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


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a redirected Windows console has no θ or ′
            stream.reconfigure(errors="backslashreplace")
    try:
        build_app()(arguments, prog_name="labctl")
    except Exception as error:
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
