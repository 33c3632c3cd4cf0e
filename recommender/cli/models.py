"""Define the `models` commands."""

import getpass
from dataclasses import asdict

import click

from recommender.cli.options import open_service
from recommender.cli.output import cell, json_option, listing, report, table
from recommender.cli.status import describe
from recommender.service import Recommender

COLUMNS = "version line kind created_at served active held rejected impressions clicks seconds"

who_option = click.option("--who", metavar="NAME", help="For the audit trail; by default your login name.")


@click.group()
def models() -> None:
    """Inspect model versions, and roll back."""


@models.command("list")
@json_option
def list_models(as_json: bool) -> None:
    """List the stored versions, the latest first, and mark those that readers get."""
    service = open_service()
    served = {one.model_version for one in service.status().serving}
    versions = [asdict(one) | {"served": one.version in served} for one in service.model_versions()]
    rows = [{name: one[name] for name in COLUMNS.split()} for one in versions]
    report(versions, as_json, table(rows) if rows else "No model versions yet.")


@models.command()
@click.argument("version", type=int, required=False)
@json_option
def show(version: int | None, as_json: bool) -> None:
    """Describe a version, by default the one that the site's own policy serves."""
    stored, summary = open_service().describe_model(version)
    facts = asdict(stored) | summary
    text = "\n".join(f"{name:22}{_lines(value)}" for name, value in facts.items() if name != "tuning")
    if tuned := stored.tuning:
        text += f"\n{'tuning':22}{tuned.option} = {tuned.value:g}, from {tuned.replicas:,} simulated sites:\n\n"
        text += listing(tuned.evidence, ["value", "ctr", "error"])
        text += "\n\nerror: the standard error of the difference from the chosen value's ctr"
    report(facts, as_json, text)


def _lines(value: object) -> str:
    """Format a fact, giving each sentence of a list a line of its own."""
    if isinstance(value, list) and all(isinstance(one, str) for one in value):
        return f"\n{'':22}".join(map(cell, value)) or "-"
    return cell(value)


@models.command()
@click.argument("version", type=int)
@who_option
def activate(version: int, who: str | None) -> None:
    """Roll back to a version, and hold it until `models resume`.

    During an experiment, every arm and the site's own policy go back to that version's time.
    """
    service = open_service()
    active = service.activate_model(version, who or _operator())
    click.echo(f"Version {version} of {cell(active.line)} is active, and held until `recommender models resume`.")
    _print_served(service)


@models.command()
@who_option
def resume(who: str | None) -> None:
    """End a rollback: serve the newest versions, and those after them."""
    service = open_service()
    active = service.resume_models(who or _operator())
    click.echo(f"Version {active.version} of {cell(active.line)} is active, and newer ones will follow.")
    _print_served(service)


def _print_served(service: Recommender) -> None:
    for one in service.status().serving:
        click.echo(f"Readers get {describe(one)}.")


def _operator() -> str:
    """Name the person who runs the command. In a container, a user may have no name."""
    try:
        return f"{getpass.getuser()} (command line)"
    except (KeyError, OSError):
        return "command line"
