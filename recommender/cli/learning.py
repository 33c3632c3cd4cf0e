import click

from recommender.cli.output import json_option, report
from recommender.service import Recommender


def _run(job: str, as_json: bool) -> None:
    with Recommender() as service:
        learnt = service.run_job(job)
    report(learnt, as_json, f"{str(learnt).capitalize()}.")


@click.command()
@json_option
def refresh(as_json: bool) -> None:
    """Fold newly settled events into a new model version."""
    _run("refresh", as_json)


@click.command()
@json_option
def refit(as_json: bool) -> None:
    """Fit a new model version from scratch."""
    _run("refit", as_json)
