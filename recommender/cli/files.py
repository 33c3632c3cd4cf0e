"""The options and the progress display that both imports have."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


def _pairs(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=") for value in values]
    if not all(ours.strip() and theirs.strip() for ours, _, theirs in pairs):
        raise click.BadParameter("write it as OURS=THEIRS, such as id=item_id")
    return {ours: theirs for ours, _, theirs in pairs}


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    options: list[Any] = [
        click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path)),
        click.option(
            "--column", "columns", multiple=True, metavar="OURS=THEIRS", callback=_pairs, help="Rename a column."
        ),
        click.option("--ignore", multiple=True, metavar="GLOB", help="Leave out the columns that match."),
        click.option("--encoding", default="utf-8-sig", help="Of a text file that is not in UTF-8."),
        click.option("--timezone", default="UTC", show_default=True, help="Of times that state none."),
        click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates such as 01/02/2026."),
        click.option("--decimal", type=click.Choice([".", ","]), help="For numbers such as 1,234."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@contextmanager
def progress() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal. Elsewhere, a line for each tenth of a long import."""
    console, tenths = Console(stderr=True), 0
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Checking", total=None)

        def advance(done: int, total: int) -> None:
            nonlocal tenths
            bar.update(task, description="Storing", completed=done, total=total)
            if not console.is_terminal and tenths < (tenths := 10 * done // total) and done < total:
                click.echo(f"{done:,} of {total:,} rows", err=True)

        yield advance
