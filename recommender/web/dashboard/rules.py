"""Serve the editors' page, with its pins, blocks and caps, and the audit trail."""

import math
from collections.abc import Callable
from datetime import timedelta

from flask import Blueprint, g, render_template, request
from werkzeug import Response
from werkzeug.exceptions import NotFound as NoSuchPage

from recommender.errors import Conflict, InvalidInput, NotFound
from recommender.web.dashboard import forms
from recommender.web.dashboard.guard import go_to, problem, service
from recommender.web.problems import Problem

LONGEST_PIN_HOURS = 24 * 366
BLOCKS_A_PAGE = 50
FOUND_A_PAGE = 10
MOST_FOUND_PAGES = 1000


def add_to(blueprint: Blueprint) -> None:
    """Register this module's routes."""
    blueprint.add_url_rule("/dashboard/rules", view_func=rules)
    blueprint.add_url_rule("/dashboard/rules", view_func=change, methods=["POST"])


def rules(fault: Problem | None = None) -> str:
    """Show the rules, with the fault of a form that has just failed."""
    current, overview = service().editorial.rules(), service().overview
    block_pages = math.ceil(len(current.blocks) / BLOCKS_A_PAGE)
    page = forms.page("page", block_pages)
    blocks = current.blocks[(page - 1) * BLOCKS_A_PAGE : page * BLOCKS_A_PAGE]
    wanted, found_page = request.values.get("find", "").strip(), forms.page("found", MOST_FOUND_PAGES)
    # One more than is shown tells whether another page follows.
    found = overview.find_articles(wanted, FOUND_A_PAGE + 1, (found_page - 1) * FOUND_A_PAGE) if wanted else []
    _, done = ACTIONS.get(request.args.get("done", ""), (None, None))
    caps = [(place, *cap) for place, own in current.category_caps_by_placement().items() for cap in own.items()]
    return render_template(
        "rules.html",
        rules=current,
        category_caps=caps,
        live_categories=overview.live_categories([category for _, category, _ in caps]),
        blocks=blocks,
        block_page=page,
        block_pages=block_pages,
        headings=overview.headings([*(pin.article_id for pin in current.pins), *blocks]),
        wanted=wanted,
        found=found[:FOUND_A_PAGE],
        found_page=found_page,
        more_found=len(found) > FOUND_A_PAGE and found_page < MOST_FOUND_PAGES,
        audit=service().editorial.audit(),
        longest_pin=LONGEST_PIN_HOURS,
        done=done,
        fault=fault,
    )


def change() -> Response | tuple[str, int]:
    """Carry out the one of the `ACTIONS` that the form names."""
    if (action := forms.text("do")) not in ACTIONS:
        raise NoSuchPage("there is no such form")
    try:
        ACTIONS[action][0](g.key.label)
    except (InvalidInput, NotFound, Conflict) as error:
        fault = problem(error)
        return rules(fault), fault.status
    return go_to("rules", done=action, find=request.form.get("find"), found=request.form.get("found"))


def _pin(who: str) -> None:
    if not 0 < (hours := forms.number("hours", float)) <= LONGEST_PIN_HOURS:
        raise InvalidInput(f"must be above 0, and at most {LONGEST_PIN_HOURS:,}", "hours")
    until = service().overview.now() + timedelta(hours=hours)
    # It ends on a whole minute, so that the second click of a double click changes nothing.
    until += -timedelta(seconds=until.second, microseconds=until.microsecond) % timedelta(minutes=1)
    service().editorial.pin(forms.text("article_id"), until, forms.number("position", int), who, _placement())


def _unpin(who: str) -> None:
    service().editorial.unpin(forms.text("article_id"), who, _placement(), only=True)


def _cap_category(who: str) -> None:
    slots, force = forms.number("slots", int), bool(forms.text("force"))
    service().editorial.cap_category(forms.text("category"), slots, who, _placement(), force)


def _lift_category(who: str) -> None:
    service().editorial.cap_category(forms.text("category"), None, who, _placement())


def _cap_frequency(who: str) -> None:
    service().editorial.cap_frequency(forms.number("times", int), forms.number("hours", float), who, _placement())


def _lift_frequency(who: str) -> None:
    service().editorial.cap_frequency(None, who=who, placement=_placement())


def _placement() -> str | None:
    return forms.text("placement").strip() or None


# What each form does, and what the page says afterwards.
ACTIONS: dict[str, tuple[Callable[[str], object], str]] = {
    "pin": (_pin, "The article is pinned."),
    "unpin": (_unpin, "The article is unpinned."),
    "block": (lambda who: service().editorial.block(forms.text("article_id"), who=who), "The article is blocked."),
    "unblock": (lambda who: service().editorial.unblock(forms.text("article_id"), who=who), "The block is lifted."),
    "cap_category": (_cap_category, "The category is capped."),
    "lift_category": (_lift_category, "The category's cap is lifted."),
    "cap_frequency": (_cap_frequency, "The frequency cap is set."),
    "lift_frequency": (_lift_frequency, "The frequency cap is lifted."),
}
