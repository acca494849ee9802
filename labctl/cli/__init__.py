"""The `labctl` command. Each module of this package that has a `commands` list adds to it."""

import importlib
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
    try:
        build_app()(arguments, prog_name="labctl")
    except Exception as error:
        from labctl_drivers.errors import LabctlError, Refusal

        if not isinstance(error, LabctlError | OSError):
            raise
        note("\n".join([f"labctl: {error}", *getattr(error, "__notes__", ())]))
        sys.exit(error.exit_code if isinstance(error, LabctlError) else Refusal.exit_code)
