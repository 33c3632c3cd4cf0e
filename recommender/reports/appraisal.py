"""Predict the click rates of a few articles for one reader, and split each prediction into shares."""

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
        """Take the articles with their (articles, signals) values. One more stands for a typical live article."""
        served, live = selector.served, selector.pool
        attributes = [msgspec.json.decode(one.attributes) for one in versions]
        ages = [*ages, float(np.median(live.age_seconds)) if len(live) else 0]
        pool = Pool([*(one.article_id for one in versions), ""], [*attributes, {}], np.ones(len(ages)), np.array(ages))
        self._model, self._visitor, self._values = served.model, visitor, np.pad(signal_values, ((0, 1), (0, 0)))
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

    def advantages(self, index: int) -> list[Share] | None:
        """Return by how much each share sets an article apart from a typical one, in log odds or near enough."""
        own, typical = self.shares(index), self.shares(len(self.rates) - 1)
        if not (own and typical):
            return None
        unit = 1 if own.scale == "log odds" else max(float(self.rates[-1]), 1e-3)
        usual = {(one.visitor, one.article): one.value for one in typical.parts}
        return [
            Share(one.visitor, one.article, (one.value - usual.get((one.visitor, one.article), 0)) / unit)
            for one in own.parts
            if one.article
        ]
