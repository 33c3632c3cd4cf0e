"""The `--plot` option of the reports, and the figure that they draw on."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_option(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--plot",
        type=click.Path(dir_okay=False, path_type=Path),
        help=f"A .png, .svg or .pdf; {default} unless --json.",
    )


def plot_path(given: Path | None, default: str, as_json: bool) -> Path | None:
    """Call it before the work, so that a bad path does not waste that."""
    path = given or (None if as_json else Path(default))
    if path and (path.suffix.lower() not in (".png", ".svg", ".pdf") or not os.access(path.parent, os.W_OK)):
        raise click.BadParameter(
            f"{path} is not a .png, .svg or .pdf in a folder that can be written to", param_hint="--plot"
        )
    return path


@contextmanager
def drawing(path: Path, height: float = 4.5) -> Iterator["Figure"]:
    """The figure is saved when the block ends. A dollar sign in a user's text stays one."""
    from matplotlib import rc_context  # slow to import
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(8, height), layout="constrained")
        yield figure
        figure.savefig(path, dpi=110)
