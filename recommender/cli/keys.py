"""Define the `keys` commands."""

import click

from recommender.cli.options import open_service
from recommender.cli.output import json_option, listing, report
from recommender.serving.keys import ROLES


@click.group()
def keys() -> None:
    """Manage API keys."""


@keys.command()
@click.option("--role", type=click.Choice(ROLES), required=True, help="Only admin may change the catalogue.")
@click.option("--name", help="What it is for.")
def create(role: str, name: str | None) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""
    click.echo(open_service(create=True).keys.create(role, name))


@keys.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List keys, by id and first characters."""
    keys = open_service().keys.every()
    report(keys, as_json, listing(keys, ["id", "prefix", "role", "name", "created_at", "revoked_at"], "No keys yet."))


@keys.command()
@click.argument("key")
def revoke(key: str) -> None:
    """Revoke a key, given its id or the key itself. Servers refuse it within a second."""
    open_service().keys.revoke(key)
    click.echo("Revoked.")
