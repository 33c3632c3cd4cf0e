"""Serve the health page, and the rollback."""

from flask import Blueprint, g, render_template
from werkzeug import Response

from recommender.errors import BrokenModel, InvalidInput, NotFound
from recommender.web.dashboard import forms
from recommender.web.dashboard.guard import go_to, problem, service

FAILURE_DAYS = 7
MOST_FAILURES = 20


def add_to(blueprint: Blueprint) -> None:
    """Register this module's routes."""
    blueprint.add_url_rule("/dashboard/health", view_func=health)
    for action in (activate, resume):
        blueprint.add_url_rule(f"/dashboard/health/{action.__name__}", view_func=action, methods=["POST"])


def health(error: str | None = None) -> str:
    """Show what is served, the jobs and the model versions, with the error of a rollback that has just failed."""
    status, stored = service().status(), service().model_versions()
    lines = [*(one.line for one in status.serving), service().settings.policy]
    return render_template(
        "health.html",
        status=status,
        lineages={line: own for line in lines if (own := [one for one in stored if one.line == line])},
        failures=service().overview.failed_runs(FAILURE_DAYS, MOST_FAILURES),
        failure_days=FAILURE_DAYS,
        error=error,
    )


def activate() -> Response | tuple[str, int]:
    """Roll back to the model version that the form names."""
    try:
        service().activate_model(forms.number("version", int), g.key.label)
    except (BrokenModel, InvalidInput, NotFound) as error:
        return health(str(error)), 409 if isinstance(error, BrokenModel) else problem(error).status
    return go_to("health")


def resume() -> Response:
    """End a rollback."""
    service().resume_models(g.key.label)
    return go_to("health")
