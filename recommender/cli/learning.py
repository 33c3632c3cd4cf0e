from typing import Any, get_args

import click

from recommender.cli.output import json_option, report
from recommender.models.debiasing import Imputation
from recommender.service import Recommender


def _run(job: str, as_json: bool, **settings: Any) -> None:
    with Recommender(**settings) as service:
        done = service.run_job(job)
    report(done, as_json, str(done))


@click.command()
@json_option
def refresh(as_json: bool) -> None:
    """Fold newly settled events into a new model version."""
    _run("refresh", as_json)


@click.command()
@click.option("--imputation", type=click.Choice(get_args(Imputation)), help="Correct for what was never displayed.")
@json_option
def refit(imputation: str | None, as_json: bool) -> None:
    """Fit a new model version from scratch."""
    _run("refit", as_json, **({"imputation": imputation} if imputation else {}))


@click.command()
@click.option(
    "--seconds", type=click.FloatRange(min=0, min_open=True), help="The time budget; by default tune_seconds."
)
@json_option
def tune(seconds: float | None, as_json: bool) -> None:
    """Choose how much the policy explores, by simulating this site."""
    _run("tune", as_json, **({"tune_seconds": seconds} if seconds else {}))
