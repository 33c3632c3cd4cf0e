"""Learns from who read what: factors for each article, and the kind of reader that it has."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from recommender.bandit.readers.content import leading_directions, unit

RANK = 48
BORROWED_READERS = 3.0  # how many of an article's own readers the audience of similar articles is worth
_FEW_READERS = 3  # damps the factors of an article that hardly anyone has read
_FAINT = 0.05  # factors of about this length are mostly noise
_RIDGE = 0.1  # of the average variance among readers


@dataclass
class Audiences:
    """Holds each article's factors and audience. A reader's vector is the sum of their reads' factors, of length 1.

    An audience is the direction in which an article's readers differ from the typical reader.
    """

    factors: np.ndarray  # (articles, rank)
    audiences: np.ndarray  # (articles, rank)
    readers: np.ndarray  # (articles,) how many these were learnt from
    typical: np.ndarray  # (rank,) the average reader's vector
    borrowing: np.ndarray  # (content, rank): predicts the audience of an article that nobody has read

    @classmethod
    def fit(cls, reads: sp.csr_array, content: np.ndarray) -> "Audiences":
        """Fit everything to (readers, articles) reads, given (articles, width) content vectors.

        The factors are a truncated SVD of the reads, scaled so that neither keen readers nor hits dominate it.
        """
        readers, linked = reads.sum(axis=0), _linking(reads)
        factors = np.zeros((len(content), 0), np.float32)
        if linked.nnz:
            scaled = sp.diags_array((linked.sum(axis=1) + 1) ** -0.5) @ linked
            directions, sizes = leading_directions(scaled @ sp.diags_array((readers + _FEW_READERS) ** -0.5), RANK)
            factors = unit(directions * sizes, _FAINT).astype(np.float32)
        return cls._around(factors, linked, content, readers)

    def updated(self, reads: sp.csr_array, content: np.ndarray) -> "Audiences":
        """Learn anew about the articles that have at least as many readers in a sample as they were learnt from.

        Those are the new articles, when the sample is of the latest readers. All others stay as they are.
        """
        readers, linked, factors = reads.sum(axis=0), _linking(reads), self.factors.astype(np.float32)
        if not linked.nnz:
            return self
        learnt, grown = self._around(factors, linked, content, readers), readers > self.readers
        # An audience points the way that the SVD would have put the article, apart from what all articles share.
        common = np.average(factors, axis=0, weights=self.readers + 1e-9)
        own = unit(learnt.audiences[grown].astype(np.float32), _FAINT)
        factors[grown] = common + max(1 - float(common @ common), 0) ** 0.5 * own
        audiences = np.where(((readers >= self.readers) & (readers > 0))[:, None], learnt.audiences, self.audiences)
        readers = np.maximum(learnt.readers, self.readers)
        return Audiences(factors.astype(np.float16), audiences, readers, self.typical, self.borrowing)

    def of_articles(self, rows: np.ndarray, content: np.ndarray) -> "Audiences":
        """Return these rows alone. Row -1 is an article that nobody has read, whose audience its content predicts."""
        known = rows >= 0
        factors, readers = np.zeros((len(rows), len(self.typical)), np.float16), np.zeros(len(rows), np.float32)
        audiences = np.empty_like(factors)
        factors[known], readers[known] = self.factors[rows[known]], self.readers[rows[known]]
        audiences[known], audiences[~known] = self.audiences[rows[known]], content[~known] @ self.borrowing
        return Audiences(factors, audiences, readers, self.typical, self.borrowing)

    @classmethod
    def _around(cls, factors: np.ndarray, reads: sp.csr_array, content: np.ndarray, readers: np.ndarray) -> "Audiences":
        """Work out the audiences that go with some factors."""
        sums = reads @ factors
        lengths = np.sqrt(np.einsum("rk,rk->r", sums, sums)) + np.float32(1e-6)
        vectors, count = sums / lengths[:, None], reads.sum(axis=0)[:, None]
        typical = vectors.sum(axis=0) / max(len(vectors), 1)
        vectors -= typical
        # An article is left out of its own readers' vectors, as it will be missing from those that it is offered to.
        totals = reads.T @ vectors - (reads.T @ (1 / lengths))[:, None] * factors
        variances, axes = np.linalg.eigh(vectors.T @ vectors / max(len(vectors), 1))
        floor = _RIDGE * variances.sum() / max(len(variances), 1) + 1e-3
        totals = totals @ ((axes * (variances.clip(0) + floor) ** -0.5) @ axes.T)

        trust = 1 / (count + np.float32(BORROWED_READERS))
        gram = content.T @ (content * (count * trust)) + np.eye(content.shape[1])
        borrowing = np.linalg.solve(gram, content.T @ (totals * trust)).astype(np.float32)
        audiences = (totals + BORROWED_READERS * (content @ borrowing)) * trust
        return cls(
            factors.astype(np.float16), audiences.astype(np.float16), readers.astype(np.float32), typical, borrowing
        )


def _linking(reads: sp.csr_array) -> sp.csr_array:
    """Return the rows of the readers who have read two articles or more, since only those link articles."""
    return reads[np.flatnonzero(np.diff(reads.indptr) > 1)]
