"""Define the commands `refresh`, `refit` and `tune`."""

import time
from contextlib import ExitStack
from typing import Any, get_args

import click

from recommender.bandit.models.debiasing import Imputation
from recommender.cli.options import open_service
from recommender.cli.output import json_option, report
from recommender.jobs import periods


def _run(job: str, as_json: bool, **settings: Any) -> None:
    """Run a job now. A setting that is None keeps its usual value."""
    done = open_service(**{name: value for name, value in settings.items() if value is not None}).run_job(job)
    report(done, as_json, str(done))


@click.command()
@json_option
def refresh(as_json: bool) -> None:
    """Fold newly settled events into a new model version.

    It also learns from new bids, polls the feeds when they are due and, once an hour, renews the reports of
    experiments. Run it every minute from cron.
    """
    service = open_service()
    with ExitStack() as afterwards:  # a failed job does not stop the others
        if service.experiments.every():
            afterwards.callback(service.run_job, "reports", periods.REPORTS.period(time.time()))
        if service.settings.feeds:
            afterwards.callback(service.run_job, "feeds", periods.feeds(service.settings).period(time.time()))
        if service.campaigns.every():
            afterwards.callback(service.run_job, "bidding")
        done = service.run_job("refresh")
        report(done, as_json, str(done))


@click.command()
@click.option("--imputation", type=click.Choice(get_args(Imputation)), help="Correct for what was never displayed.")
@json_option
def refit(imputation: str | None, as_json: bool) -> None:
    """Fit a new model version from scratch."""
    _run("refit", as_json, imputation=imputation)


@click.command()
@click.option(
    "--seconds", type=click.FloatRange(min=0, min_open=True), help="The time budget; by default tune_seconds."
)
@json_option
def tune(seconds: float | None, as_json: bool) -> None:
    """Choose how much the policy explores, by simulating this site."""
    _run("tune", as_json, tune_seconds=seconds)
