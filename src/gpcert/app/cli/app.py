"""The list of commands. Each imports what it needs when it runs, so that `--help` is quick."""

from collections.abc import Callable
from typing import Annotated

import typer

import gpcert
from gpcert.app.cli import answering, examples, using

app = typer.Typer(
    help="Learn a Gaussian-process model of a plant from its log, and prove what a controller "
    "does with it.\n\nExit status: 0 proved or done; 1 refuted, unknown, or the model failed its "
    "checks; 2 bad input; 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"gpcert {gpcert.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Typer takes the options that stand before a command from here."""


_COMMANDS: tuple[Callable[..., None], ...] = (
    examples.demo,
    examples.init,
    answering.fit,
    answering.run,
    *answering.ANALYSES,
    answering.sweep,
    using.predict,
    using.simulate,
    using.query,
    using.check,
    using.validate,
    examples.papers,
)
for command in _COMMANDS:
    app.command()(command)
