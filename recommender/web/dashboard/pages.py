"""Serve the pages that report, and the rollback."""

from flask import Blueprint, render_template, request
from werkzeug import Response

from recommender.bandit.features.attributes import VISITOR_COLUMNS
from recommender.errors import BrokenModel, InvalidInput, NotFound
from recommender.reports.health import RUN_DAYS
from recommender.web.dashboard import charts, forms
from recommender.web.dashboard.guard import go_to, problem, service

HOURS = {"1": "Hour", "24": "24 hours", "168": "7 days", "720": "30 days"}
DAYS = {"1": "24 hours", "7": "7 days", "30": "30 days"}
SEGMENTS = {name: name.replace("_", " ").capitalize() for name in VISITOR_COLUMNS}


def add_to(blueprint: Blueprint) -> None:
    """Register this module's routes."""
    blueprint.add_url_rule("/", view_func=overview)
    for page in (winners, headlines, experiments, bidding, health):
        blueprint.add_url_rule(f"/dashboard/{page.__name__}", view_func=page)
    for action in (activate, resume):
        blueprint.add_url_rule(f"/dashboard/health/{action.__name__}", view_func=action, methods=["POST"])


def overview() -> str:
    """Show the click rate over time, its lift over random slates, and any warnings."""
    period = forms.choice("hours", HOURS, "168")
    traffic = service().overview.traffic(60 * int(period))
    return render_template(
        "overview.html",
        periods=HOURS,
        period=period,
        traffic=traffic,
        chart=charts.ctr_over_time(traffic),
        health=service().overview.health(),
        alarms=service().alarms(),
        uniform_share=service().settings.uniform_share,
    )


def winners() -> str:
    """Show what each segment likes, and the most clicked and newest articles."""
    period, by = forms.choice("days", DAYS, "7"), forms.choice("by", SEGMENTS, "age_band")
    heat = service().overview.heat_map(int(period), by)
    likings = (one for tastes in (heat.everyone, *heat.rows.values()) for one in tastes.likings.values())
    return render_template(
        "winners.html",
        periods=DAYS,
        period=period,
        attributes=SEGMENTS,
        by=by,
        heat=heat,
        hottest=max((one.ctr.value for one in likings if one.ctr and not one.vague), default=0),
        articles=service().overview.articles(int(period)),
    )


def headlines() -> str:
    """Show how the tests between stories' variants stand."""
    return render_template("headlines.html", tests=service().overview.headline_tests())


def experiments() -> str:
    """Show an experiment's report, by default that of the latest."""
    every = {one.name: one for one in service().experiments.every()}
    name = request.args.get("name", next(iter(every), None))
    report = None if name is None else service().overview.report(name)
    chart = charts.differences(report) if report and len(report.history) > 1 else None
    experiment = every.get(name or "")
    return render_template("experiments.html", every=every, experiment=experiment, report=report, chart=chart)


def bidding() -> str:
    """Show the campaigns, and the click curve of one."""
    every, wanted = service().campaigns.every(), request.args.get("campaign")
    campaign = next(iter(every), None) if wanted is None else service().campaigns.get(wanted)
    chart = campaign and charts.click_curve(campaign.curve)
    return render_template("bidding.html", every=every, campaign=campaign, chart=chart)


def health(error: str | None = None) -> str:
    """Show the model versions and the jobs, with the error of a rollback that has just failed."""
    found, alarms = service().overview.health(), service().alarms()
    return render_template("health.html", health=found, alarms=alarms, run_days=RUN_DAYS, error=error)


def activate() -> Response | tuple[str, int]:
    """Roll back to the model version that the form names."""
    try:
        service().activate_model(forms.number("version", int))
    except (BrokenModel, InvalidInput, NotFound) as error:
        return health(str(error)), 409 if isinstance(error, BrokenModel) else problem(error).status
    return go_to("health")


def resume() -> Response:
    """End a rollback."""
    service().resume_models()
    return go_to("health")
