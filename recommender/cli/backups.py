"""Define the commands `backup`, `restore` and `analyst`."""

from pathlib import Path

import click

from recommender import backups
from recommender.settings import load_settings


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--replace", is_flag=True, help="Replace FILE if it exists, once the new backup has been verified.")
def backup(file: Path, replace: bool) -> None:
    """Copy the database to FILE while it is in use, and verify the copy."""
    size = backups.backup(file, replace=replace)
    click.echo(f"Wrote and verified {click.format_filename(file)}, {size:,} bytes.")
    if load_settings().archive_url:
        click.echo("The archive is not in it. Copy that too.")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
def restore(file: Path) -> None:
    """Fill an empty database from a backup."""
    for line in backups.restore(file):
        click.echo(f"Left out, and not needed by the service: {line}", err=True)
    click.echo("Restored.")


@click.command()
@click.argument("role")
def analyst(role: str) -> None:
    """Let a PostgreSQL role read the views and nothing else.

    A role that does not exist is made, and its password is printed once.
    """
    password = backups.admit_analyst(role)
    click.echo(f"{role} can read the views.{' Its password, which cannot be shown again:' * bool(password)}", err=True)
    if password:
        click.echo(password)
