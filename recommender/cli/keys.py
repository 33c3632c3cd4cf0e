import click

from recommender.cli.output import json_option, report, table
from recommender.service import Recommender
from recommender.serving.keys import ROLES


@click.group()
def keys() -> None:
    """Manage API keys."""


@keys.command()
@click.option("--role", type=click.Choice(ROLES), required=True, help="Only admin may change the catalogue.")
@click.option("--name", help="What it is for.")
def create(role: str, name: str | None) -> None:
    """Print a new key. Only its hash is stored, so it cannot be shown again."""
    with Recommender() as service:
        click.echo(service.keys.create(role, name))


@keys.command("list")
@json_option
def list_keys(as_json: bool) -> None:
    """List keys, by id and first characters."""
    with Recommender(create=False) as service:
        found = service.keys.every()
    report(found, as_json, table(found, ["id", "prefix", "role", "name", "created_at", "revoked_at"], "No keys yet."))


@keys.command()
@click.argument("key")
def revoke(key: str) -> None:
    """Revoke a key, given its id or the key itself. Servers refuse it within a second."""
    with Recommender(create=False) as service:
        service.keys.revoke(key)
    click.echo("Revoked.")
