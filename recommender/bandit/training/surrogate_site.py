"""Describes the small simulated site on which tuning tries each value, from the real site's model and log.

New articles are drawn from the logistic posterior, unshrunk, and meet the real readers. A large site is scaled down so
that, in its life, each article has as many impressions and as many places in slates to win as a real one.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, logit

from recommender.bandit.features.counts import Events, Tally
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.space import FeatureSpace, age_step, position_step
from recommender.bandit.models.base import Model
from recommender.bandit.models.drawn_utilities import DrawnUtilities
from recommender.bandit.models.logistic import OFFSET, Logistic, LogisticScorer
from recommender.bandit.training.lookups import Lookups
from recommender.runtime.clock import DAY

SEGMENTS = 8
KINDS_OF_ARTICLE = 256
MOST_ARTICLES, MOST_POSITIONS = 64, 4
FEWEST_STEPS, MOST_STEPS = 2, 256  # in an article's life
LONGEST_LIFE = 30 * DAY
_OLD = 0.9  # of the impressions come in this share of a life, where articles come and go steadily


@dataclass(frozen=True)
class TrafficRate:
    """Describes how busy the site is, and how soon it learns."""

    impressions_per_second: float
    lag_seconds: float  # from an impression until a model has learnt from it
    eligible: float  # articles for each request
    uniform_share: float = 0.0


@dataclass(frozen=True)
class SurrogateSite:
    """Holds what a simulation needs to know of a site. The model learns after each *step*."""

    known: np.ndarray  # (kinds of article, segments) log odds, as their attributes predict
    surprises: np.ndarray  # (draws, kinds of article, segments) by how much that is wrong
    ageing: np.ndarray  # (steps of a life,) added to the log odds
    exposures: np.ndarray  # (positions,) click rates, relative to the top of a slate
    requests: np.ndarray  # (segments,) in each step
    articles: int
    click_rate: float
    uniform_share: float

    @classmethod
    def of(cls, model: Model, lookups: Lookups, events: Events, traffic: TrafficRate, rng: np.random.Generator) -> Self:
        """Build the site from the model and the recent events."""
        if not isinstance(model, Logistic) or not model.posterior.size:
            tally = Tally(FeatureSpace(), lookups.profiles, lookups.articles)
            tally.add(events)
            model = Logistic.fit(tally.counts(), crosses=True, seed=0)
        weights = events.impressions.clip(0)  # A click that is read at a lower level has negative impressions.
        weights = weights / weights.sum()
        known, surprises, shares = _new_articles(model, lookups, events, weights, rng)
        click_rate = float(np.clip(events.rewards.sum() / events.impressions.sum(), 1e-6, 0.99))

        # Unlike the mean age, a high quantile is little moved by trials of new articles, or by a few that never expire.
        old = float(np.quantile(events.age_seconds, _OLD, weights=weights, method="inverted_cdf"))
        life = min(max(old, 0) / _OLD, LONGEST_LIFE) + traffic.lag_seconds
        eligible = max(traffic.eligible, 2)
        slate = 1 / max(float(weights @ (events.position == 1)), 1 / (eligible - 1))
        articles = max(round(min(eligible, MOST_ARTICLES, MOST_POSITIONS * eligible / slate)), 2)
        scale = articles / eligible
        positions = int(np.clip(round(scale * slate), 1, articles - 1))
        steps = int(np.clip(round(life / traffic.lag_seconds * scale * slate / positions), FEWEST_STEPS, MOST_STEPS))

        # Each position stands for an equal part of the real slate.
        real = 1 + np.arange(positions * round(slate)).reshape(positions, -1) // positions
        seen = expit(logit(click_rate) + model.posterior.position_effects[position_step(real)]) / click_rate
        return cls(
            known=known,
            surprises=surprises,
            ageing=model.posterior.age_effects[age_step(life * np.arange(steps) / steps)].astype(np.float32),
            exposures=seen.mean(axis=1).astype(np.float32),
            requests=(shares * traffic.impressions_per_second * scale * life / steps / positions).astype(np.float32),
            articles=articles,
            click_rate=click_rate,
            uniform_share=traffic.uniform_share,
        )

    def variances(self) -> tuple[float, float]:
        """Return the variance of the part of a surprise that all segments share, and that of the rest."""
        own = float(self.surprises.var(axis=2, ddof=1).mean()) if len(self.requests) > 1 else 0.0
        return max(float(np.mean(self.surprises**2)) - own, 1e-6), own


def _new_articles(
    model: Logistic, lookups: Lookups, events: Events, weights: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `known` and `surprises` for articles like the recent ones, and each segment's share of the requests."""
    readers = lookups.profiles(rng.choice(events.profile, SEGMENTS, p=weights).tolist())
    segments = Counter(model.space.context.encode(one) for one in readers)
    examples = lookups.articles(rng.choice(np.unique(events.article_version), KINDS_OF_ARTICLE).tolist())
    names, ones = [f"\0new {index}" for index in range(KINDS_OF_ARTICLE)], np.ones(KINDS_OF_ARTICLE)
    pool = Pool(names, [attributes for _, attributes in examples], ones, 0 * ones)
    utilities = DrawnUtilities(LogisticScorer(model, pool), np.arange(KINDS_OF_ARTICLE))
    known = np.stack([utilities.mean(visitor) + OFFSET for visitor in segments], axis=-1)
    surprises = np.stack([utilities.deviations(visitor) for visitor in segments], axis=-1)
    surprises -= surprises.mean(axis=1, keepdims=True)  # Doubt that all articles share is no reason to try one.
    return known, surprises, np.array(list(segments.values())) / SEGMENTS
