"""Serve the page that explains a reader's slates. It changes nothing, so its form is in the address."""

from typing import Any

from flask import Blueprint, render_template, request

from recommender.bandit.features.attributes import as_number
from recommender.errors import InvalidInput, NotFound
from recommender.runtime.validation import decode
from recommender.web.dashboard.guard import problem, service

PREFIX = "user."
MOST_SHARES = 12  # the rest are summed in one row


def add_to(blueprint: Blueprint) -> None:
    """Register this module's route."""
    blueprint.add_url_rule("/dashboard/why", view_func=why)


def why() -> tuple[str, int]:
    """Show what the reader whom the address names or describes got and would get, and explain one article."""
    arm, article, reader = (request.args.get(name) or None for name in ("arm", "article", "user_id"))
    model, explanation, fault = service().overview.model(arm), None, None
    typed = {name.removeprefix(PREFIX): value for name, value in request.args.items() if name.startswith(PREFIX)}
    if "age" in typed:  # One box takes both an age and a band.
        typed["age_band"] = typed.pop("age")
    user = {name: value for name, value in typed.items() if value.strip()}
    kept = {PREFIX + name: value for name, value in user.items()}
    if as_number(user.get("age_band", "")) is not None:
        user["age"] = user.pop("age_band")
    try:
        explanation = service().overview.explain(user | _more(), article, arm, reader)
        model = explanation.model
    except (InvalidInput, NotFound) as error:
        fault = problem(error)
    parts = explanation.shares.parts if explanation and explanation.shares else []
    parts = sorted((one for one in parts if one.value), key=lambda one: -abs(one.value))
    return render_template(
        "why.html",
        model=model,
        reader=reader,
        fields=model.fields | {name: [] for name in typed if name not in model.fields},
        typed=typed,
        explanation=explanation,
        largest=parts[:MOST_SHARES],
        rest=parts[MOST_SHARES:],
        kept=kept | {"arm": arm, "user_id": reader, "more": request.args.get("more") or None},
        fault=fault,
    ), fault.status if fault else 200


def _more() -> dict[str, Any]:
    """Return the visitor attributes that were typed as JSON."""
    try:
        return decode(request.args.get("more", "").strip().encode() or b"{}", dict[str, Any])
    except InvalidInput:
        raise InvalidInput('must be a JSON object, such as {"tags": ["jazz", "chess"]}', "more") from None
