"""Serve the page on which to try a reader. It changes nothing, so its form is in the address and can be shared."""

from typing import Any

from flask import Blueprint, render_template, request

from recommender.errors import InvalidInput, NotFound
from recommender.runtime.validation import decode
from recommender.web.dashboard.guard import problem, service

PREFIX = "user."
MOST_SHARES = 12  # the rest are summed in one row


def add_to(blueprint: Blueprint) -> None:
    """Register this module's route."""
    blueprint.add_url_rule("/dashboard/why", view_func=why)


def why() -> tuple[str, int]:
    """Show the best articles for the reader whom the address describes, and explain one of them."""
    arm, article = request.args.get("arm") or None, request.args.get("article") or None
    model, explanation, fault = service().overview.model(arm), None, None
    typed = {name.removeprefix(PREFIX): value for name, value in request.args.items() if name.startswith(PREFIX)}
    try:
        user = {name: value for name, value in typed.items() if value} | _more()
        explanation = service().overview.explain(user, article, arm)
    except (InvalidInput, NotFound) as error:
        fault = problem(error)
    parts = explanation.shares.parts if explanation and explanation.shares else []
    parts = sorted((one for one in parts if one.value), key=lambda one: -abs(one.value))
    kept = {PREFIX + name: value for name, value in typed.items() if value}
    return render_template(
        "why.html",
        model=model,
        fields={name: [] for name in typed} | model.fields,
        typed=typed,
        explanation=explanation,
        largest=parts[:MOST_SHARES],
        rest=parts[MOST_SHARES:],
        kept=kept | {"arm": arm, "more": request.args.get("more") or None},
        rules=service().editorial.rules(),
        fault=fault,
    ), fault.status if fault else 200


def _more() -> dict[str, Any]:
    """Return the visitor attributes that were typed as JSON."""
    try:
        return decode(request.args.get("more", "").strip().encode() or b"{}", dict[str, Any])
    except InvalidInput:
        raise InvalidInput('must be a JSON object, such as {"tags": ["jazz", "chess"]}', "more") from None
