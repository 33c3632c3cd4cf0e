import click

from recommender.cli.output import cell, json_option, report
from recommender.errors import plural
from recommender.reports.status import Serving
from recommender.service import Recommender


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Print what is served and what is wrong.

    It exits with 1 on any alarm, late or failed job, damaged model version or empty catalogue.
    """
    with Recommender(create=False) as service:
        found = service.status()
    facts = [("Articles", f"{found.live_articles:,} live")]
    facts += [("Experiment", cell(found.experiment))] if found.experiment else []
    facts += [("Serving", _describe(one)) for one in found.serving]
    facts += [(f"Last {job}", cell(moment)) for job, moment in found.last_succeeded.items()]
    facts += [("Problem", cell(one)) for one in found.problems] or [("Problems", "none")]
    report(found, as_json, "\n".join(f"{name:14}{text}" for name, text in facts))
    if found.problems:
        raise click.ClickException(f"{plural(len(found.problems), 'problem')}: {'; '.join(map(cell, found.problems))}")


def _describe(one: Serving) -> str:
    model = f"version {one.model_version}, fitted {cell(one.fitted_at)}" if one.model_version else "no model yet"
    return f"{f'arm {cell(one.arm)}: ' if one.arm else ''}{one.policy}, {model}{', held by a rollback' * one.held}"
