"""Define the `status` command."""

from collections.abc import Sequence

import click

from recommender.cli.options import open_service
from recommender.cli.output import cell, json_option, report
from recommender.errors import plural
from recommender.reports.status import Serving


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Print what is served and what is wrong.

    It exits with 1 on any alarm, late, failed or killed job, damaged model version or empty catalogue.
    """
    site = open_service().status()
    facts = [("Articles", f"{site.live_articles:,} live")]
    facts += [("Experiment", cell(site.experiment))] if site.experiment else []
    facts += [("Serving", describe(one)) for one in site.serving]
    facts += [("Rollback", "in force until `recommender models resume`")] if site.rolled_back else []
    facts += [(f"Last {one.job}", cell(one.last_ended.get("succeeded", "never"))) for one in site.jobs]
    facts += [("Robots", f"{site.robots:,} in the last day; see `recommender log exclusions`")] if site.robots else []
    facts += [("Problem", cell(one)) for one in site.problems] or [("Problems", "none")]
    report(site, as_json, "\n".join(f"{name:14}{text}" for name, text in facts))
    fail_on(site.problems)


def fail_on(problems: Sequence[str]) -> None:
    """End the command with an error that names the problems, if there are any."""
    if problems:
        raise click.ClickException(f"{plural(len(problems), 'problem')}: {'; '.join(map(cell, problems))}")


def describe(served: Serving) -> str:
    """Say in a line which policy and version some readers get."""
    model = f"version {served.model_version}, fitted {cell(served.fitted_at)}" if served.model_version else None
    arm = f"arm {cell(served.arm)}: " if served.arm else ""
    return f"{arm}{served.chooser()}, {model or 'no model yet'}{', held by a rollback' * served.held}"
