"""Define the commands `archive` and `erase`."""

from datetime import datetime

import click

from recommender.cli.options import open_service, time_option
from recommender.cli.output import json_option, progress, report
from recommender.errors import plural


@click.command()
@click.argument("url", required=False)
@time_option("until", "Only days that end by this, if it is earlier than the attribution horizon.")
@click.option("--verify", is_flag=True, help="Move nothing, and check every file of the archive.")
@click.option("--relocate", is_flag=True, help="Move nothing, and use the copy of the archive that is at URL.")
@click.option("--abandon", metavar="FILE", help="Move nothing, and go on without this missing or damaged file.")
@json_option
def archive(
    url: str | None, until: datetime | None, verify: bool, relocate: bool, abandon: str | None, as_json: bool
) -> None:
    """Move days past the attribution horizon from the database to Parquet files.

    URL is a folder or an fsspec URL, by default the setting archive_url. Rows are deleted only once their file has been
    read back. If it is interrupted, run it again.
    """
    if sum(map(bool, (verify, relocate, until, abandon))) > 1 or (url and (verify or abandon)):
        raise click.UsageError("--verify and --abandon take nothing else, and --relocate only a URL")
    service = open_service()
    if abandon is not None:
        file = service.archive.abandon(abandon)
        report(file, as_json, f"Gave up {file.impressions:,} impressions. Delete what is left of {file.url}.")
        return
    if "memory://" in (url or service.settings.archive_url or "") and not verify:
        raise click.UsageError("an archive in memory would be lost when this command ends")
    if verify or relocate:
        files = service.archive.verify() if verify else service.archive.relocate(url)
        impressions = plural(sum(one.impressions for one in files), "impression")
        text = f"Checked {plural(len(files), 'file')} with {impressions}."
        if others := len(service.archive.files()) - len(files):
            text += f" Not found whole there, and left as they were: {others:,}."
        report([{"url": one.url, "impressions": one.impressions} for one in files], as_json, text)
        return
    with progress("Settling", "Archiving", "days") as advance:
        done = service.archive.move(url, until, advance)
    lines = [f"{day} stays for now, as {reason}." for day, reason in done.waiting.items()]
    if done.files:
        moved = f"{plural(done.impressions, 'impression')} to {plural(done.files, 'file')}"
        lines.insert(0, f"Moved {moved} in {done.folder}.")
    report(done, as_json, "\n".join(lines) or "The database has no day that is old enough.")


@click.command()
@click.argument("user_ids", metavar="USER_ID...", nargs=-1, required=True)
@json_option
def erase(user_ids: tuple[str, ...], as_json: bool) -> None:
    """Remove people from the database, the archive and the models, for good. Counts that name nobody stay."""
    done = open_service().archive.erase(*user_ids)
    text = f"Erased from {plural(done.impressions, 'impression')}, and {plural(done.files, 'file')} of the archive."
    report(done, as_json, f"{text} Backups and exports keep them.")
