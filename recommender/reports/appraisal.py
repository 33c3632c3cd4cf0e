"""Predict the click rates of a few articles for one reader, and split each prediction into shares."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from recommender.bandit.features.attributes import Attributes
from recommender.bandit.features.pool import Pool
from recommender.bandit.models import shares
from recommender.bandit.models.effects import LinearScorer
from recommender.bandit.models.shares import Share, Shares
from recommender.bandit.readers import signals
from recommender.serving.selector import Selector
from recommender.store.catalogue import ArticleVersion

SAMPLE = 24  # live articles, which stand for a typical one


class Appraisal:
    """Applies a served model to some articles, which need not be live, given each one's age and signals."""

    def __init__(
        self,
        selector: Selector,
        visitor: Attributes,
        versions: Sequence[ArticleVersion],
        ages: Sequence[float],
        signal_values: np.ndarray,
    ) -> None:
        """Take the articles with their (articles, signals) values."""
        served, attributes = selector.served, [msgspec.json.decode(one.attributes) for one in versions]
        pool = Pool([one.article_id for one in versions], attributes, np.ones(len(ages)), np.array(ages, float))
        self._model, self._visitor, self._values = served.model, visitor, signal_values
        self._scorer, self._encoded = served.policy.scorer(served.model, pool), selector.chooser.visitor(visitor)
        self._shift = np.zeros(len(pool))
        if isinstance(self._scorer, LinearScorer):
            self._shift = signals.terms_of(self._values) @ self._scorer.effects.weights(self._encoded)
            self.rates = self._scorer.rates(self._scorer.effects.utilities(self._encoded) + self._shift)
        else:
            self.rates = self._scorer.click_rates(self._encoded)

    def bounds(self) -> np.ndarray | None:
        """Return the (articles, 2) 95% intervals of the click rates, or None if the model has none."""
        return shares.bounds(self._scorer, self._encoded, self._shift)

    def shares(self, index: int) -> Shares | None:
        """Split one article's prediction into shares, or return None if the model has no features."""
        return shares.shares(self._model, self._scorer, index, self._visitor, self._values[index])


class Baseline:
    """Holds what each kind of share comes to for one visitor, on average over a sample of the live articles."""

    def __init__(self, selector: Selector, visitor: Attributes) -> None:
        live = selector.candidate_pool
        columns = np.random.default_rng(0).permutation(len(live.articles))[:SAMPLE].tolist()
        versions, values = (
            [live.articles[one].version for one in columns],
            np.zeros((len(columns), len(signals.SIGNALS))),
        )
        sample = Appraisal(selector, visitor, versions, live.pool.age_seconds[columns].tolist(), values)
        found = defaultdict(list)
        for split in filter(None, map(sample.shares, range(len(columns)))):
            for one in split.parts:
                found[_kind(one)].append(one.value)
        self._usual = {kind: float(np.mean(values)) for kind, values in found.items()}
        self._rate = max(float(sample.rates.mean()), 1e-3) if columns else 1

    def advantages(self, split: Shares) -> list[Share]:
        """Return by how much each share sets an article apart from a typical one, in log odds or near enough."""
        unit = 1 if split.scale == "log odds" else self._rate
        own = (one for one in split.parts if one.article)
        return [Share(one.visitor, one.article, (one.value - self._usual.get(_kind(one), 0)) / unit) for one in own]


def _kind(share: Share) -> tuple[str | None, str]:
    """Return a share's visitor feature, and the name of its article attribute without the value."""
    return share.visitor, (share.article or "").partition(" = ")[0]
