"""Explains why a model gives one article its click rate for one visitor, as parts that add up."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
from scipy.special import expit

from recommender.bandit.features.attributes import Attributes, values_of
from recommender.bandit.features.space import CONSTANT
from recommender.bandit.features.vocabulary import Vocabulary
from recommender.bandit.models import design
from recommender.bandit.models.base import Model, Scorer
from recommender.bandit.models.drawn_utilities import DrawnUtilities
from recommender.bandit.models.effects import Effects
from recommender.bandit.models.linucb import RidgeScorer
from recommender.bandit.models.logistic import OFFSET, LogisticScorer
from recommender.bandit.models.stumps import Stumps
from recommender.bandit.readers.signals import LENGTH, SIGNALS, terms_of

ITSELF, AGE, LATENT, WHOLE = "the article itself", "its age", "its latent factors", "the article as a whole"


@dataclass(frozen=True)
class Share:
    """A share is the effect of a visitor feature, of something about the article, or of the two together."""

    visitor: str | None
    article: str | None
    value: float


@dataclass(frozen=True)
class Shares:
    """Holds a base and parts that add up to a click's log odds at position 1, or its probability before clipping."""

    scale: Literal["log odds", "probability"]
    base: float
    parts: list[Share]


def shares(model: Model, scorer: Scorer, column: int, visitor: Attributes, signals: np.ndarray) -> Shares | None:
    """Split one article's predicted click rate into parts, or return None for a model that has no features.

    `signals` are its (signals,) values for this reader, which the scorer's pool must not have.
    """
    named = features(model.space.context, visitor)
    if isinstance(scorer, LogisticScorer | RidgeScorer):
        base, *parts = _linear(scorer.effects, column, named, signals)
        if isinstance(scorer, LogisticScorer):
            return Shares("log odds", base.value + OFFSET, parts)
        return Shares("probability", base.value, parts)
    if isinstance(model, Stumps):
        rates = [float(scorer.click_rates(tuple(named)[:count])[column]) for count in range(len(named) + 1)]
        steps = pairwise([model.totals.rate, *rates])
        parts = [Share(name, WHOLE, to - at) for name, (at, to) in zip([None, *named.values()], steps, strict=True)]
        return Shares("probability", model.totals.rate, parts)
    return None


def bounds(scorer: Scorer, visitor: tuple[int, ...], shift: np.ndarray) -> np.ndarray | None:
    """Return the (articles, 2) 95% intervals of a small pool's click rates, or None if the model has none.

    `shift` is what the signals add to each utility.
    """
    if not isinstance(scorer, LogisticScorer):
        return None
    drawn = DrawnUtilities(scorer, np.arange(len(shift)))
    reach = 1.96 * drawn.deviations(visitor).std(axis=0)
    return expit(OFFSET + (drawn.mean(visitor) + shift).astype(float)[:, None] + reach[:, None] * [-1, 1])


def features(vocabulary: Vocabulary, attributes: Attributes) -> dict[int, str]:
    """Return a name for each feature that these attributes have."""
    return {feature: name for name, found in _encoded(vocabulary, attributes) for feature in found}


def unknown(vocabulary: Vocabulary, attributes: Attributes) -> list[str]:
    """Return the values that have no feature, and so no effect."""
    return [name for name, found in _encoded(vocabulary, attributes) if not found]


def _encoded(vocabulary: Vocabulary, attributes: Attributes) -> Iterator[tuple[str, tuple[int, ...]]]:
    for name, value in attributes.items():
        for one in values_of(value):
            yield f"{name} = {one}", vocabulary.encode({name: one})


def _linear(effects: Effects, column: int, visitor: dict[int, str], signals: np.ndarray) -> Iterator[Share]:
    """Yield the shares of a linear model, the intercept first."""
    posterior, article = effects.posterior, effects.articles.take(np.array([column]))
    named = {CONSTANT: None, **features(posterior.space.article, effects.pool.attributes[column])}
    for context, name in {CONSTANT: None, **visitor}.items():
        means = design.lookup(posterior.shared, posterior.shared_mean, design.key(context, np.array(list(named))))
        for about, value in zip(named.values(), means.tolist(), strict=True):
            yield Share(name, about, value)
        own = design.lookup(posterior.pairs, posterior.own_mean, design.key(context, article.numbers))
        yield Share(name, ITSELF, own.item())
        if posterior.factors:
            yield Share(name, LATENT, float(np.sum(posterior.factors.effects(article, context))))
    yield Share(None, AGE, posterior.age_effects[article.age_steps].item())
    added = terms_of(signals[None])[0] * effects.weights(tuple(sorted(visitor)))
    by_signal = added[:-1].reshape(2, -1).sum(axis=0)
    by_signal[LENGTH] += added[-1]
    yield from (Share(None, one.name, value) for one, value in zip(SIGNALS, by_signal.tolist(), strict=True))
