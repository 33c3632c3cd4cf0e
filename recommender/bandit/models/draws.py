"""Makes posterior draws that are alike in every worker given a version's seed, for later articles too."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from recommender.bandit.features.space import CONSTANT, FIRST_AGE, FIRST_POSITION, FIRST_VISITOR, ITSELF, Encoded
from recommender.bandit.features.vocabulary import compacted
from recommender.bandit.models import design
from recommender.bandit.models.posterior import Posterior

DRAWS = 64
_NOISE_BITS, _TURN_BITS = 15, 12


@cache
def _noise_rows() -> np.ndarray:
    """Return rows of standard normal noise for coefficients to pick from, with mean 0 and variance 1 exactly."""
    rows = np.random.default_rng(0).standard_normal((2**_NOISE_BITS, DRAWS), np.float32)
    rows -= rows.mean(axis=1, keepdims=True)
    return rows / rows.std(axis=1, keepdims=True)


@cache
def _turn_rows() -> np.ndarray:
    rng, count = np.random.default_rng(0), 2**_TURN_BITS
    orders = rng.permuted(np.tile(np.arange(DRAWS), (count, 1)), axis=1)
    return ((orders + rng.random((count, 1))) / DRAWS).astype(np.float32)


def noise(keys: np.ndarray, seed: int) -> np.ndarray:
    """Return (keys, DRAWS) noise that depends on nothing but each key and the seed."""
    return _noise_rows().take(_hashed(keys, seed, _NOISE_BITS), 0)


def turns(keys: np.ndarray, seed: int) -> np.ndarray:
    """Return (keys, DRAWS) numbers that are evenly spaced between 0 and 1, in an order of each key's own."""
    return _turn_rows().take(_hashed(keys, seed, _TURN_BITS), 0)


def _hashed(keys: np.ndarray, seed: int, bits: int) -> np.ndarray:
    """Hash each key to so many bits, by SplitMix64."""
    mixed = keys.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return (mixed >> np.uint64(64 - bits)).view(np.int64)


@dataclass
class Correlated:
    """Holds the draws that need the covariance, whose factorising is most of the work of drawing."""

    dense_keys: np.ndarray  # of the busiest shared coefficients
    dense: np.ndarray  # (those, DRAWS)
    variance: np.ndarray  # of each shared coefficient
    coupled: np.ndarray  # (pairs that share a block, DRAWS)


class Draws:
    """Draws deviations from the posterior mean: the correlated ones at once, and the others on demand."""

    def __init__(self, posterior: Posterior, seed: int, own: bool = True, made: Correlated | None = None) -> None:
        """Make the correlated draws, unless they have been `made`.

        Without `own`, they leave out own coefficients' noise given the shared ones.
        """
        self.posterior, self._seed, self._own = posterior, 2 * seed, own
        self._context_owners, self._article_owners = posterior.space.owners()
        self._full = posterior.crossing.full_features(posterior.space)
        self._unseen_variances = posterior.variances * posterior.crossing.full_groups(posterior.space)
        coupled = np.flatnonzero(posterior.blocks.coupled)
        self._coupled_keys, self.correlated = posterior.pairs[coupled], made or self._of_shared()
        if not made:
            self.correlated.coupled = self._of_coupled(coupled)
        # These are (steps, DRAWS) deviations of the posterior's `age_effects` and `position_effects`.
        self.ages, self.positions = self._ladder(FIRST_AGE, FIRST_POSITION), self._ladder(FIRST_POSITION, FIRST_VISITOR)

    def _of_shared(self) -> Correlated:
        covariance = self.posterior.covariance
        keys = self.posterior.shared[covariance.dense]
        dense = covariance.correlate(noise(keys, self._seed)).astype(np.float32)
        return Correlated(keys, dense, (1 / covariance.diagonal).astype(np.float32), dense[:0])

    def _of_coupled(self, coupled: np.ndarray) -> np.ndarray:
        covariance = self.posterior.covariance
        used, links = compacted(covariance.links[coupled])
        inherited = links @ self.shared(self.posterior.shared[used])
        drawn = inherited - covariance.gain_matrix[coupled][:, coupled].astype(np.float32) @ inherited
        if self._own:
            root = covariance.root_matrix[coupled][:, coupled].astype(np.float32)
            drawn += root @ noise(self._coupled_keys, self._seed + 1)
        return drawn

    def shared(self, keys: np.ndarray) -> np.ndarray:
        """Draw (keys, DRAWS) deviations of shared coefficients. One that has no data is drawn from its prior."""
        context, feature = design.split(keys)
        prior = self.posterior.variances[self._context_owners[context], self._article_owners[feature]]
        variance = design.lookup(self.posterior.shared, self.correlated.variance, keys, prior)
        drawn = noise(keys, self._seed) * np.sqrt(variance, dtype=np.float32)[:, None]
        return _overwrite(drawn, self.correlated.dense, design.find(self.correlated.dense_keys, keys))

    def pairs(self, context: int, articles: Encoded) -> np.ndarray:
        """Draw (articles, DRAWS) deviations of the effects of one context feature."""
        posterior = self.posterior
        variances = self._unseen_variances[self._context_owners[context]]
        keys = design.key(context, articles.numbers)  # -1 for a new article, which no pair has
        information = design.lookup(posterior.pairs, posterior.information, keys)
        left = 1 / (1 + variances[ITSELF] * information)
        drawn = self._inherited(context, articles)
        drawn *= left.astype(np.float32)[:, None]
        if self._own:
            spread = np.sqrt(variances[ITSELF] * left + articles.unseen @ variances, dtype=np.float32)
            drawn += noise(design.key(context, articles.hashes) ^ 1 << 62, self._seed + 1) * spread[:, None]
        return _overwrite(drawn, self.correlated.coupled, design.find(self._coupled_keys, keys))

    def _inherited(self, context: int, articles: Encoded) -> np.ndarray:
        """Sum the draws of the shared coefficients that cross a context feature with each article."""
        used, compact = articles.compact
        features = self.posterior.crossing.partners(context, used, self._full)
        drawn = self.shared(design.key(context, features))
        if len(features) == 1:  # Only the constant is crossed.
            return np.repeat(drawn, len(articles.hashes), axis=0)
        return (compact if np.array_equal(features, used) else articles.by_feature[:, features]) @ drawn

    def base(self, articles: Encoded) -> np.ndarray:
        """Draw (articles, DRAWS) deviations of the part of the utility that is the same for every visitor."""
        return self.pairs(CONSTANT, articles) + self.ages[articles.age_steps]

    def _ladder(self, first: int, end: int) -> np.ndarray:
        """Draw (steps, DRAWS) deviations for age or position, from step 0."""
        steps = self.shared(design.key(np.arange(first, end), CONSTANT))
        return np.cumsum(np.vstack([np.zeros(DRAWS, np.float32), steps]), axis=0)


def _overwrite(rows: np.ndarray, source: np.ndarray, index: np.ndarray) -> np.ndarray:
    rows[index >= 0] = source[index[index >= 0]]
    return rows
