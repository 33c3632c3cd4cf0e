"""Define the `status` command."""

import click

from recommender.cli.options import open_service
from recommender.cli.output import cell, json_option, report
from recommender.errors import plural
from recommender.reports.status import Serving


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Print what is served and what is wrong.

    It exits with 1 on any alarm, late or failed job, damaged model version or empty catalogue.
    """
    site = open_service().status()
    facts = [("Articles", f"{site.live_articles:,} live")]
    facts += [("Experiment", cell(site.experiment))] if site.experiment else []
    facts += [("Serving", _describe(one)) for one in site.serving]
    facts += [(f"Last {job}", cell(moment)) for job, moment in site.last_succeeded.items()]
    facts += [("Robots", f"{site.robots:,} in the last day; see `recommender log exclusions`")] if site.robots else []
    facts += [("Problem", cell(one)) for one in site.problems] or [("Problems", "none")]
    report(site, as_json, "\n".join(f"{name:14}{text}" for name, text in facts))
    if site.problems:
        raise click.ClickException(f"{plural(len(site.problems), 'problem')}: {'; '.join(map(cell, site.problems))}")


def _describe(served: Serving) -> str:
    model = f"version {served.model_version}, fitted {cell(served.fitted_at)}" if served.model_version else None
    arm = f"arm {cell(served.arm)}: " if served.arm else ""
    return f"{arm}{served.policy}, {model or 'no model yet'}{', held by a rollback' * served.held}"
