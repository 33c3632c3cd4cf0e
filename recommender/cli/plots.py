"""Provide the `--plot` option of the reports, and the figure that they draw on."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from recommender.cli.options import OUTPUT_FILE, Command

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_option(default: str) -> Callable[[Command], Command]:
    """Return the `--plot` option, whose help names the default file."""
    return click.option("--plot", type=OUTPUT_FILE, help=f"A .png, .svg or .pdf; {default} unless --json.")


def plot_path(given: Path | None, default: str, as_json: bool) -> Path | None:
    """Return where to save the plot, if anywhere. Call it before the work, so that a bad path does not waste that."""
    path = given or (None if as_json else Path(default))
    if path and (path.suffix.lower() not in (".png", ".svg", ".pdf") or not os.access(path.parent, os.W_OK)):
        raise click.BadParameter(
            f"{path} is not a .png, .svg or .pdf in a folder that can be written to", param_hint="--plot"
        )
    return path


@contextmanager
def drawing(path: Path, height: float = 4.5) -> Iterator["Figure"]:
    """Yield a figure, and save it when the block ends. A dollar sign in a user's text stays one."""
    from matplotlib import rc_context  # slow to import
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(8, height), layout="constrained")
        yield figure
        figure.savefig(path, dpi=110)
