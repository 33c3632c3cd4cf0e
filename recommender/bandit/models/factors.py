"""Holds a low-rank part of the utility, which is a context feature's row times an article's."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from recommender.bandit.features.space import Encoded, FeatureSpace


@dataclass
class Factors:
    """Holds the rows of a debiased fit. Features and articles that came after it have none, and add nothing."""

    contexts: sp.csr_array  # (context features, rank)
    features: sp.csr_array  # (article features, rank)
    articles: sp.csr_array  # (articles, rank); an article's row is this plus those of its features

    def effects(self, articles: Encoded, context: int) -> np.ndarray | float:
        """Return the (articles,) effects of one context feature."""
        if context >= self.contexts.shape[0]:
            return 0.0
        row, known = self.contexts[[context]].toarray()[0], self.articles.shape[0]
        shared = np.pad(self.features @ row, (0, articles.features.shape[1] - self.features.shape[0]))
        return articles.features @ shared + np.append(self.articles @ row, 0)[np.minimum(articles.numbers, known)]

    def of_pairs(self, space: FeatureSpace, context: np.ndarray, article: np.ndarray) -> np.ndarray:
        """Return the effect of each pair, given (pairs,) context features and article numbers."""
        used, article = np.unique(article, return_inverse=True)
        rows = (space.article_features[used][:, : self.features.shape[0]] @ self.features).toarray()
        rows[used < self.articles.shape[0]] += self.articles[used[used < self.articles.shape[0]]].toarray()
        known = np.flatnonzero(context < self.contexts.shape[0])
        left = self.contexts[context[known]].tocoo()
        return np.bincount(known[left.row], left.data * rows[article[known[left.row]], left.col], len(context))
