"""The program and its commands. Heavy modules load inside a command, so --help is quick."""

import atexit
import gc
import io
import sys
import warnings
from typing import Annotated

import typer

from gpunoise import __version__
from gpunoise.cli import commands, compare, denoise, failures, fit

app = typer.Typer(
    help="Measure and remove noise in images and hyperspectral cubes.",
    epilog="Try `gpunoise demo`, or `gpunoise denoise flight.hdr clean.hdr --report clean.html`.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"gpunoise {__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
)


@app.callback()
def _program(version: Annotated[bool, _VERSION] = False) -> None:
    """Takes the options that come before a command."""


app.command()(commands.demo)
app.command(epilog=denoise.EXAMPLES)(denoise.denoise)
app.command()(fit.fit)
app.command()(commands.fit_noise)
app.command()(commands.estimate)
app.command()(compare.compare)
app.command()(commands.info)


def main() -> None:
    """Run a command. A user's mistake ends in one line and status 1, and Ctrl-C in status 130."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {failures.in_words(message)}\n"
    atexit.register(gc.freeze)  # a last search for garbage among numba's objects takes 0.2 s
    if isinstance(sys.stdout, io.TextIOWrapper):  # a header may hold what the terminal cannot show
        sys.stdout.reconfigure(errors="replace")
    try:
        with failures.stopping_cleanly():
            app(prog_name="gpunoise")
    except failures.EXPECTED as error:
        sys.exit(f"Error: {failures.in_words(error)}")
