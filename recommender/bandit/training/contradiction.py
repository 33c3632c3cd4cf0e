"""This module says whether a file of impressions plainly contradicts the log, in its click rates or in its tastes.

Both come as samples with one impression to a row. They are judged with the logistic model, whatever the site's policy.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, rel_entr

from recommender.bandit.features.attributes import Attributes
from recommender.bandit.features.counts import Events, Tally
from recommender.bandit.features.space import position_step
from recommender.bandit.models.base import Model
from recommender.bandit.policies.point_estimate import PointEstimate
from recommender.bandit.training import gate
from recommender.bandit.training.gate import Prediction
from recommender.bandit.training.lookups import Lookups
from recommender.errors import quoted

FEWEST_CLICKS = 50  # in the log, for anything to be judged by it
# The odds of a click may be off by the first factor at the placements and positions that the log has. They may be off
# by the second at others, and for a single article.
FACTOR, WIDE_FACTOR = 10, 50
# In nats for each click. The first is more than the tastes of another season cost. The second is enough where the log's
# tastes are of no use for the file.
MARGIN, SMALL_MARGIN = 0.1, 0.02
MOST_ATTRIBUTES, MOST_VALUES = 8, 8  # in a search for opposite tastes, which begins with those that have few values
MANY_PROFILES, THINNED_CLICKS, THINNED_MISSES = 2000, 2000, 10_000

_POLICY = PointEstimate()


class _Halves(NamedTuple):
    """Holds a sample in two random halves: a model of one, and the summed events of the other with its prediction."""

    fitted: Events
    model: Model
    held_out: Events
    prediction: Prediction

    @classmethod
    def of(cls, events: Events, lookups: Lookups) -> "_Halves":
        half = np.random.default_rng(0).permutation(len(events.profile)) % 2 == 0
        fitted, held_out = events[half], events[~half].summed()
        model = _fit(fitted, lookups)
        return cls(fitted, model, held_out, gate.predict(_POLICY, model, held_out, lookups))


def contradiction(file: Events, log: Events, lookups: Lookups) -> str | None:
    """Return how a file plainly contradicts the log, or None if it does not."""
    if log.rewards.sum() < FEWEST_CLICKS or len(file.profile) < gate.FEWEST_CLICKS:
        return None
    file, log = _thinned(file), _thinned(log)
    ours, cells = _Halves.of(log, lookups), file.summed()
    prediction = gate.predict(_POLICY, ours.model, cells, lookups)
    expected = _expected(ours, cells, prediction)
    reason = _other_level(cells, expected, ours, lookups)
    clicks, shown = cells.rewards.sum(), cells.impressions.sum()
    if reason or not gate.FEWEST_CLICKS <= clicks < shown:
        return reason
    odds = np.exp(logit(clicks / shown) - logit(expected.sum() / shown))
    return (
        _odd_article(cells, expected, odds, ours.model, lookups)
        or _opposite_tastes(cells, prediction, ours.model, lookups)
        or _clash(ours, _Halves.of(file.weighted(1.0, odds), lookups), cells, prediction, lookups)
    )


def _thinned(events: Events) -> Events:
    """Return fewer rows if there are many profiles, as each is scored by itself. A miss then stands for several."""
    if len(np.unique(events.profile)) <= MANY_PROFILES:
        return events
    events = events[np.random.default_rng(0).permutation(len(events.profile))]
    events = events[np.cumsum(events.rewards > 0) <= THINNED_CLICKS]
    clicked, misses = events[events.rewards > 0], events[events.rewards <= 0]
    weight = max(len(misses.profile) / THINNED_MISSES, 1)
    return Events.joined([clicked, misses[:THINNED_MISSES].weighted(weight)])


def _fit(events: Events, lookups: Lookups) -> Model:
    tally = Tally(_POLICY.empty().space, lookups.profiles, lookups.articles)
    tally.add(events)
    return _POLICY.refit(tally.counts(), 0)


# Click rates


def _expected(log: _Halves, cells: Events, prediction: Prediction) -> np.ndarray:
    """Return the clicks that the log expects in each cell. A position below all of the log's counts as its lowest."""
    own, steps = log.held_out, position_step(log.held_out.position)
    scales = (np.bincount(steps, own.rewards) + 1) / (np.bincount(steps, log.prediction.rates * own.impressions) + 1)
    rates = prediction.rates * scales[position_step(cells.position).clip(max=len(scales) - 1)]
    return cells.impressions * rates.clip(1e-6, 0.99)


def _other_level(cells: Events, expected: np.ndarray, log: _Halves, lookups: Lookups) -> str | None:
    """Describe a click rate that is far from the expected one."""

    def places(events: Events) -> Iterator[tuple[str, int]]:
        profiles, index = np.unique(events.profile, return_inverse=True)
        placements = np.array([str(one.get("placement")) for one in lookups.profiles(profiles.tolist())], object)
        return zip(placements[index], events.position.tolist(), strict=True)

    familiar = np.fromiter(map(set(places(log.held_out)).__contains__, places(cells)), bool)
    for among, factor in ((familiar, FACTOR), (np.ones_like(familiar), WIDE_FACTOR)):
        shown, clicks, usual = (one[among].sum() for one in (cells.impressions, cells.rewards, expected))
        if reason := _far_off(shown, clicks, usual, 1, factor):
            return reason
    return None


def _odd_article(cells: Events, expected: np.ndarray, odds: float, model: Model, lookups: Lookups) -> str | None:
    """Describe an article of the log whose click rate is far from the expected one, given the file's own level."""
    versions, version = np.unique(cells.article_version, return_inverse=True)
    names, index = np.unique([name for name, _ in lookups.articles(versions.tolist())], return_inverse=True)
    sums = (np.bincount(index[version], one) for one in (cells.impressions, cells.rewards, expected))
    for name, shown, clicks, usual in zip(names.tolist(), *sums, strict=True):
        if name in model.space.article_numbers and (reason := _far_off(shown, clicks, usual, odds, WIDE_FACTOR)):
            return f"for the article {quoted(name)}, {reason}"
    return None


def _far_off(shown: float, clicks: float, expected: float, odds: float, factor: float) -> str | None:
    """Describe some clicks if their odds are clearly more than a factor from `odds` times the expected ones."""
    if abs(clicks - expected) < gate.FEWEST_CLICKS:
        return None
    rate, usual = clicks / shown, expected / shown
    nearest = np.clip(rate, *expit(logit(usual) + np.log([odds / factor, odds * factor])))
    if 2 * shown * (rel_entr(rate, nearest) + rel_entr(1 - rate, 1 - nearest)) < gate.ERRORS**2:
        return None
    return (
        f"{clicks:,.0f} of {shown:,.0f} rows compared are clicked ({rate:.1%}),"
        f" where the log expects {expected:,.0f} ({usual:.1%})"
    )


# Tastes


def _opposite_tastes(cells: Events, prediction: Prediction, model: Model, lookups: Lookups) -> str | None:
    """Describe tastes of the log that predict the file clearly better when they are turned upside down.

    They are its tastes as a whole, and then the part of them that each visitor attribute accounts for.
    """
    whole = "", np.log(prediction.rates / prediction.averages)
    for which, tastes in chain([whole], _tastes_by_attribute(cells, model, lookups)):
        lost = gate.loss(cells, prediction, prediction._replace(rates=prediction.rates * np.exp(-2 * tastes)))
        if lost.is_clear(SMALL_MARGIN):
            return f"the opposite of the log's tastes{which} predicts {lost.clicks:,.0f} of its clicks better, {lost}"
    return None


def _tastes_by_attribute(cells: Events, model: Model, lookups: Lookups) -> Iterator[tuple[str, np.ndarray]]:
    """Yield for each visitor attribute what each cell's value of it adds to the log of its article's click rate."""
    profiles, reader = np.unique(cells.profile, return_inverse=True)
    versions, article = np.unique(cells.article_version, return_inverse=True)
    described, known = lookups.profiles(profiles.tolist()), model.space.context.attributes
    for name in sorted(known, key=lambda name: (len(known[name].features), name))[:MOST_ATTRIBUTES]:
        given = [None if isinstance(value := one.get(name), list) else value for one in described]
        commonest = [value for value, _ in Counter(given).most_common(MOST_VALUES) if value is not None]
        if len(commonest) < 2:
            continue
        kind, version = np.divmod(np.arange(len(commonest) * len(versions)), len(versions))
        grid = Events(kind, versions[version], *np.zeros((4, len(kind))))
        rates, averages = gate.predict(_POLICY, model, grid, _Readers([{name: one} for one in commonest], lookups))
        tastes = np.log(rates / averages).reshape(len(commonest), -1)
        tastes = np.vstack([tastes - tastes.mean(axis=0), np.zeros(len(versions))])  # the last is for other values
        places = np.array([commonest.index(one) if one in commonest else -1 for one in given])
        yield f" by {quoted(name)}", tastes[places[reader], article]


def _clash(log: _Halves, file: _Halves, cells: Events, prediction: Prediction, lookups: Lookups) -> str | None:
    """Describe how learning from both the log and the file makes the clicks of either clearly harder to predict.

    More evidence of the same tastes never does, whichever policy chose the articles. Another season's does a little,
    so a small loss counts only if the log's tastes predict the file worse than having none.
    """
    both = _fit(Events.joined([log.fitted, file.fitted]), lookups)
    unrelated = gate.loss(cells, prediction, prediction._replace(rates=prediction.averages)).is_clear(0.01)
    for name, one in (("the log", log), ("the file", file)):
        lost = gate.loss(one.held_out, gate.predict(_POLICY, both, one.held_out, lookups), one.prediction)
        if lost.is_clear(SMALL_MARGIN if unrelated else MARGIN):
            return (
                f"a model of both predicts {lost.clicks:,.0f} clicks of {name} worse than one of {name} alone, {lost}"
            )
    return None


@dataclass(frozen=True)
class _Readers:
    """Looks up made-up profiles by their place in a list, and real articles."""

    attributes: Sequence[Attributes]
    lookups: Lookups

    def profiles(self, ids: list[int]) -> list[Attributes]:
        return [self.attributes[one] for one in ids]

    def articles(self, versions: list[int]) -> Sequence[tuple[str, Attributes]]:
        return self.lookups.articles(versions)
