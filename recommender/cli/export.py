from datetime import datetime
from pathlib import Path

import click

from recommender import limits
from recommender.cli.files import left_out
from recommender.cli.options import time_option
from recommender.cli.output import json_option, progress, report
from recommender.files.exporting import ACTIONS, FORMATS
from recommender.service import Recommender


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--format", type=click.Choice(FORMATS, case_sensitive=False), help="By default, FILE's suffix.")
@time_option("since", "Only impressions shown at or after this (UTC by default).")
@time_option("until", "Only those shown before this.")
@click.option(
    "--actions",
    type=click.IntRange(2, limits.OFFERED),
    default=ACTIONS,
    show_default=True,
    help="The most articles in a line of DSJSON.",
)
@json_option
def export(
    file: Path, format: str | None, since: datetime | None, until: datetime | None, actions: int, as_json: bool
) -> None:
    """Write the log, with its archive, to a .csv, .parquet or .dsjson file. Add .gz to gzip it."""
    with Recommender(create=False) as service, progress("Reading", "Writing", "impressions") as advance:
        done = service.exports.write(file, format, since=since, until=until, actions=actions, progress=advance)
    text = f"Wrote {done.impressions:,} impressions to {file}.{left_out(done.left_out)}"
    if done.unsettled:
        text += f" Still in their click window, with settled = 0: {done.unsettled:,}."
    if done.sampled:
        text += f" Lines with only {actions:,} of their eligible articles (see --actions): {done.sampled:,}."
    report(done, as_json, text)


COMMANDS: list[click.Command] = [export]
