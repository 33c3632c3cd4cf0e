"""Estimates each article's yield: how much of one outcome it earns for each click.

    outcome of an article in a period = its clicks * the period's level * its attributes' factors * its own factor

Every period has a free level, so articles are compared only on impressions that have had the same time to bring an
outcome. A period whose outcomes have not come yet has the level 0, and says nothing. The factors have gamma priors
with mean 1, whose variances are learnt by the method of moments, as in Bühlmann and Straub's credibility theory.

Amounts are in *events*: units so large that an amount's variance is about its mean, as that of a count is.
"""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

HALF_TRUSTED = 20  # values of an outcome
LEAST_VARIANCE = 0.1  # of articles' own factors, so that one odd article among many alike is still found
MOST_VARIANCE = 2.0
_ROUNDS, _LEVEL_ROUNDS = 6, 40


@dataclass(frozen=True)
class Yields:
    """Holds what is known about one outcome."""

    level: float  # for each click of an average article
    trust: float  # from 0 to 1. It scales the yields and the priors' variances, so a few values move nothing.
    effects: np.ndarray  # (features,) logs of the attributes' factors
    own: np.ndarray  # (articles + 1,) factors, of which the last is for any article that has no evidence

    def per_click(self, shares: sp.csr_array, numbers: np.ndarray) -> np.ndarray:
        """Return the (n,) yields of articles with these numbers and features."""
        return self.trust * self.level * np.exp(shares @ self.effects) * self.own[numbers]


def event_size(values: np.ndarray) -> float:
    """Return the unit in which a total of such (n,) values, none of them below 0, varies as much as a count does."""
    return float(values @ values / values.sum()) if values.any() else 1.0


def fit(
    clicks: sp.csr_array, amounts: sp.csr_array, sample: np.ndarray, shares: sp.csr_array, owners: np.ndarray
) -> Yields:
    """Estimate yields from (articles, periods) clicks and amounts, and a (n,) sample of the values in those amounts.

    `shares` is (articles, features), and each article's shares of one attribute add up to 1. `owners` gives each
    feature's attribute.
    """
    unit, trust = event_size(sample), len(sample) ** 3 / (len(sample) ** 3 + HALF_TRUSTED**3)
    observed, by_period = amounts.sum(axis=1) / unit, amounts.sum(axis=0) / unit
    columns, by_article = shares.tocsc(), clicks.T.tocsr()
    attributes = [(one, columns[:, one]) for one in (np.flatnonzero(owners == owner) for owner in np.unique(owners))]
    effects, (prior, own) = np.zeros(len(owners)), np.ones((2, len(observed)))
    variance = trust * MOST_VARIANCE

    def balanced(own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the articles' own factors and their expected events, once those agree with the periods' levels."""
        for _ in range(_LEVEL_ROUNDS):
            expected = prior * (clicks @ _ratio(by_period, by_article @ (prior * own)))
            own = _shrunk(observed, expected, variance)
            expected, own = expected * own.mean(), own / own.mean()
        return own, expected

    for _ in range(_ROUNDS):
        own, expected = balanced(own)
        weight = 1 / (1 + variance * expected)  # However busy an article is, it is only one example of its attributes.
        for features, members in attributes:
            without = np.exp(-(members @ effects[features]))
            totals = members.T @ (weight * observed), members.T @ (weight * expected * without)
            effects[features] = np.log(_shrunk(*totals, trust * _variance(*totals)))
            change = without * np.exp(members @ effects[features])
            prior, expected = prior * change, expected * change
        variance = trust * max(_variance(observed, expected), LEAST_VARIANCE)
        own = _shrunk(observed, expected, variance)
    own, _ = balanced(own)

    # Before the first outcome none may have been sent, and after the last none may have come yet.
    first, last = np.flatnonzero(by_period)[[0, -1]]
    exposure = by_article @ (prior * own)
    level = by_period.sum() / (trust * exposure[first : last + 1].sum() + (1 - trust) * exposure.sum())
    return Yields(float(level * unit), trust, effects, np.append(own, 1))


def _shrunk(observed: np.ndarray, expected: np.ndarray, variance: float) -> np.ndarray:
    """Return the posterior means of factors whose prior has mean 1 and this variance."""
    return (1 + variance * observed) / (1 + variance * expected)


def _variance(observed: np.ndarray, expected: np.ndarray) -> float:
    """Return the variance of the factors by which (n,) events differ from those expected, beyond what chance gives."""
    variance, excess = 0.0, (observed - expected) ** 2 - observed
    for _ in range(5):
        weight = (1 + variance * expected) ** -2.0
        variance = float(np.clip(weight @ excess / (weight @ expected**2 or np.inf), 0, MOST_VARIANCE))
    return variance


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0)
