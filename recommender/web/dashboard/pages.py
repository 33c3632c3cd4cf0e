"""Serve the pages that report."""

from flask import Blueprint, render_template, request

from recommender.bandit.features.attributes import VISITOR_COLUMNS
from recommender.web.dashboard import charts, forms
from recommender.web.dashboard.guard import service

HOURS = {"1": "Hour", "24": "24 hours", "168": "7 days", "720": "30 days"}
DAYS = {"1": "24 hours", "7": "7 days", "30": "30 days"}
SEGMENTS = {name: name.replace("_", " ").capitalize() for name in VISITOR_COLUMNS}


def add_to(blueprint: Blueprint) -> None:
    """Register this module's routes."""
    blueprint.add_url_rule("/", view_func=overview)
    for page in (winners, headlines, experiments, bidding):
        blueprint.add_url_rule(f"/dashboard/{page.__name__}", view_func=page)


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
        status=service().status(),
        uniform_share=service().settings.uniform_share,
    )


def winners() -> str:
    """Show what each segment likes, and the most clicked and newest articles."""
    known = service().overview.model().fields
    telling = next((name for name in ("age_band", *SEGMENTS) if len(known[name]) > 1), "age_band")
    period, by = forms.choice("days", DAYS, "7"), forms.choice("by", SEGMENTS, telling)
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
