"""The gate says whether a refit is clearly worse than the model that it would replace."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from recommender.bandit.features.counts import Events
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import position_step
from recommender.bandit.models.base import Model
from recommender.bandit.models.effects import LinearScorer
from recommender.bandit.policies.base import Policy
from recommender.bandit.readers import signals
from recommender.bandit.training.lookups import Lookups

FEWEST_CLICKS = 20
TRIAL_CLICKS = 2000  # the cutoff is the latest that leaves so many, or else the earliest
TRIAL_IMPRESSIONS = 200_000
SMALL_SHARE = 0.1  # of a long log: so much can be folded in after a trial, where more is fitted again
ERRORS = 3.0  # standard errors that make a difference clear
MARGIN = 0.02  # nats for each click that make it matter
LUCK = 10  # nats by which two sound fits to the same clicks may differ on as many new ones
SLACK = 1.25  # how far a level may be off for nothing
POOL = 4096  # articles that are scored together


class Ancestor(NamedTuple):
    """An ancestor is a kept model version, which can be the cutoff of a trial."""

    version: int
    kind: str
    epoch: int
    latest: float  # the time of its last settled impression, in days
    impressions: int
    clicks: int


class Prediction(NamedTuple):
    """A prediction has (cells,) click rates at the first position."""

    rates: np.ndarray
    averages: np.ndarray  # of each cell's reader, over all the articles


class Loss(NamedTuple):
    """A loss says by how much one prediction of some clicks was worse than another."""

    nats: float
    error: float
    clicks: float

    def is_clear(self, margin: float) -> bool:
        """Tell whether it is beyond chance, and more than a margin of nats for each click."""
        return self.nats > max(ERRORS * self.error, margin * self.clicks)

    def __str__(self) -> str:
        return f"by {self.nats / self.clicks:.3f} nats each ({self.nats / self.error:.1f} standard errors)"


class _Fit(NamedTuple):
    expected: np.ndarray  # each cell's clicks
    rates: np.ndarray
    scale: float  # by which its rates at the highest position were multiplied
    average: float  # its rate for these readers over all the articles, whether they were shown them or not


def incumbent(
    ancestors: Sequence[Ancestor], sizes: np.ndarray, after: Callable[[Ancestor], np.ndarray]
) -> Ancestor | None:
    """Choose the version to try a refit against, going back until enough clicks have come after it.

    `ancestors` are the latest first. `sizes` are the log's (batches,) impressions, of which `after` gives a mask.
    """
    chosen, chosen_clicks, ample = None, 0.0, 5 * FEWEST_CLICKS
    for ancestor in ancestors:
        later = sizes[after(ancestor)].sum()
        if chosen_clicks >= ample and later > SMALL_SHARE * sizes.sum():
            break  # a longer trial would cost a second fit
        clicks = later * (ancestors[0].clicks / max(ancestors[0].impressions, 1))
        if ancestor.clicks >= FEWEST_CLICKS:
            chosen, chosen_clicks = ancestor, clicks
        if clicks >= (ample if ancestor.kind == "refit" else TRIAL_CLICKS):
            break
    return chosen


def worse(policy: Policy, new: Model, old: Model, known: int, events: Events, lookups: Lookups) -> str | None:
    """Return why `new` is clearly worse than `old` on events that neither has seen, or None if it is not.

    `known` is the number of clicks that `old` has learnt from. The fewer those or the later ones are, the more two
    sound fits differ by luck.
    """
    events = events.summed()
    lost = loss(events, *(predict(policy, model, events, lookups) for model in (new, old)))
    clear = lost.is_clear(MARGIN + LUCK / known + LUCK / max(lost.clicks, 1))
    return f"it predicted {lost.clicks:,.0f} later clicks worse, {lost}" if clear else None


def loss(events: Events, new: Prediction, old: Prediction) -> Loss:
    """Return by how much one prediction of some summed events is worse than another.

    Each one's rates are first scaled to the clicks at each position, as a common factor changes no ranking. But
    the events are mostly the old model's choices, so a new one pays for rating those alone too low.
    """
    clicks = np.maximum(events.rewards, 0)
    if clicks.sum() < FEWEST_CLICKS:
        return Loss(0, 0, clicks.sum())
    ours, theirs = (_fit(one, events, clicks) for one in (new, old))
    gaps = np.log(theirs.rates / ours.rates)
    nats, expected = float(clicks @ gaps), (ours.expected + theirs.expected) / 2
    variance = max(clicks @ gaps**2 - nats**2 / clicks.sum(), 0.25 * expected @ gaps**2)
    # A factor is common if it is none, or the old model's, or that with the difference in their averages.
    common = max(1, theirs.scale, theirs.scale * theirs.average / ours.average)
    short, top = min(SLACK * common / ours.scale, 1), float(clicks[events.position == events.position.min()].sum())
    return Loss(nats + top * (short - 1 - np.log(short)), np.sqrt(variance + top * np.log(short) ** 2), clicks.sum())


def predict(policy: Policy, model: Model, events: Events, lookups: Lookups) -> Prediction:
    """Return a model's prediction of some summed events, which are in order of profile.

    Many articles are dealt into pools, of which a reader meets only those that hold what they were shown.
    """
    shown, article = np.unique(
        np.column_stack([events.article_version, events.age_seconds]), axis=0, return_inverse=True
    )
    profiles, reader = np.unique(events.profile, return_inverse=True)
    visitors = list(map(model.space.context.encode, lookups.profiles(profiles.tolist())))
    pools, (rates, averages) = -(-len(shown) // POOL), np.zeros((2, len(article)))
    for index in range(pools):
        members, cells = shown[index::pools], np.flatnonzero(article % pools == index)
        ids, attributes = map(list, zip(*lookups.articles(members[:, 0].astype(np.int64).tolist()), strict=True))
        scorer = policy.scorer(model, Pool(ids, attributes, np.ones(len(ids)), members[:, 1]))
        for own in np.split(cells, np.flatnonzero(np.diff(reader[cells])) + 1):
            every = scorer.click_rates(visitor := visitors[reader[own[0]]])
            rates[own], averages[own] = every[article[own] // pools], every.mean()
            if isinstance(scorer, LinearScorer) and events.signals[own].any():
                shift = signals.terms(events.signals[own]) @ scorer.effects.weights(visitor)
                rates[own] = scorer.rates(scorer.effects.utilities(visitor, article[own] // pools) + shift)
    return Prediction(rates, averages)


def _fit(prediction: Prediction, events: Events, clicks: np.ndarray) -> _Fit:
    """Scale predicted rates to the (cells,) clicks at each position."""
    rates, averages = prediction
    rates, steps = np.maximum(rates, max(0.01 * rates.mean(), 1e-9)), position_step(events.position)
    scales = (np.bincount(steps, clicks) + 1e-9) / (np.bincount(steps, rates * events.impressions) + 1e-9)
    rates *= scales[steps]
    average = (averages @ events.impressions + 1e-9) / (events.impressions.sum() + 1e-9)
    return _Fit(rates * events.impressions, rates, scales[steps.min()], average)
