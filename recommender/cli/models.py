"""Define the `models` commands."""

from dataclasses import asdict

import click

from recommender.cli.options import open_service
from recommender.cli.output import cell, json_option, listing, report

COLUMNS = ["version", "line", "kind", "created_at", "active", "held", "rejected", "impressions", "clicks", "seconds"]


@click.group()
def models() -> None:
    """Inspect model versions, and roll back."""


@models.command("list")
@json_option
def list_models(as_json: bool) -> None:
    """List the stored versions, the latest first."""
    versions = open_service().model_versions()
    report(versions, as_json, listing(versions, COLUMNS, "No model versions yet."))


@models.command()
@click.argument("version", type=int, required=False)
@json_option
def show(version: int | None, as_json: bool) -> None:
    """Describe a version, by default the active one."""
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
def activate(version: int) -> None:
    """Serve a version, and hold it until `models resume`."""
    active = open_service().activate_model(version)
    click.echo(f"Version {version} of {active.policy} is active, and held until `recommender models resume`.")


@models.command()
def resume() -> None:
    """End a rollback: serve the newest version, and those after it."""
    active = open_service().resume_models()
    click.echo(f"Version {active.version} of {active.policy} is active, and newer ones will follow.")
