"""This package plays the real policies on sites whose true click rates are known."""

from collections.abc import Mapping
from typing import Any

from recommender.runtime.validation import configure
from recommender.simulation.bernoulli import Bernoulli
from recommender.simulation.challenge import Challenge
from recommender.simulation.news import News, Shift
from recommender.simulation.returning import Returning
from recommender.simulation.site import Site

SCENARIOS: dict[str, type[Site]] = {
    "news": News,
    "returning": Returning,
    "shift": Shift,
    "bernoulli": Bernoulli,
    "challenge": Challenge,
}


def make_site(name: str, options: Mapping[str, Any] | None = None) -> Site:
    """Return the site of a scenario, with its options checked."""
    return configure(SCENARIOS, name, options or {}, "scenario")
