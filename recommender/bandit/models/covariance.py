"""Keeps the posterior covariance in a form that can be solved with and drawn from at any size.

Given the shared coefficients each article's own are independent, so they are eliminated block by block. What remains
is kept whole for the busiest shared coefficients and as a diagonal for the rest. Because each article's block then
cancels whatever noise its evidence rules out, that diagonal hardly touches articles that have been shown.
"""

from functools import cached_property

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from recommender.bandit.models.blocks import Blocks

MOST_DENSE = 600


class Covariance:
    """Factorises the posterior's precision.

    `curvature` is the log-likelihood's, a matrix of `blocks` over the pairs, and `links` is (pairs, shared).
    `precision` is what the (shared,) coefficients have from elsewhere, and `own_prior` holds (pairs,) variances.
    """

    def __init__(
        self, blocks: Blocks, curvature: np.ndarray, links: sp.csr_array, precision: np.ndarray, own_prior: np.ndarray
    ) -> None:
        self.blocks, self.links = blocks, links
        self.root, self.gain, self.message = (np.empty_like(curvature) for _ in range(3))
        for members, (given, root, gain, message) in blocks.stacks(curvature, self.root, self.gain, self.message):
            scale = np.sqrt(own_prior[members])[:, None, :]
            inner = np.eye(members.shape[1]) + scale.mT * given * scale
            half = (inner**-0.5 if members.shape[1] == 1 else np.linalg.inv(np.linalg.cholesky(inner))) * scale
            explained = half @ given
            root[:] = half.mT  # own coefficients given the shared ones have the covariance root @ root.T
            gain[:] = half.mT @ explained  # how much of a shift in the shared part they take back
            message[:] = given - explained.mT @ explained  # what is left for the shared part to learn from

        # A shared coefficient has one pair in each block, unless it is a step of a ladder. So the diagonal needs only
        # the entries between pairs that have their first link in common, which spares a block's size times its links.
        left, first = blocks.sparse(self.message), _first_links(links)
        related = blocks.sparse(self.message * (first[blocks.rows] == first[blocks.columns]))
        related.eliminate_zeros()
        learnt = np.maximum(links.multiply(related @ links).sum(axis=0), 0)
        self.diagonal = precision + learnt
        self.dense = np.sort(np.argsort(-learnt / precision, kind="stable")[:MOST_DENSE])
        dense = links[:, self.dense]
        inner = (dense.T.tocsr() @ (left @ dense)).toarray()  # or scipy would convert the larger factor
        inner[np.diag_indices_from(inner)] = self.diagonal[self.dense] * (1 + 1e-10)
        self._factor = la.cholesky(inner, check_finite=False)  # upper

    @cached_property
    def root_matrix(self) -> sp.csr_array:
        """Return the (pairs, pairs) root of the own coefficients' covariance, given the shared ones."""
        return self.blocks.sparse(self.root)

    @cached_property
    def gain_matrix(self) -> sp.csr_array:
        """Return the (pairs, pairs) share of a shift in the shared part that own coefficients take back."""
        return self.blocks.sparse(self.gain)

    @cached_property
    def _transposed(self) -> tuple[sp.csc_array, sp.csc_array, sp.csc_array]:
        return self.links.T, self.gain_matrix.T, self.root_matrix.T

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """Multiply the covariance by a vector over the shared coefficients and then the pairs' own."""
        shared, own = np.split(vector, [len(self.diagonal)])
        links, gain, root = self._transposed
        reduced = shared - links @ (gain @ own)
        solved = reduced / self.diagonal
        solved[self.dense] = la.cho_solve((self._factor, False), reduced[self.dense], check_finite=False)
        return np.append(solved, self.root_matrix @ (root @ own) - self.gain_matrix @ (self.links @ solved))

    def correlate(self, noise: np.ndarray) -> np.ndarray:
        """Give standard normal (dense coefficients, draws) noise the dense block's covariance."""
        return la.solve_triangular(self._factor, noise, check_finite=False)

    def variances(self, rng: np.random.Generator, draws: int = 16) -> np.ndarray:
        """Return the marginal variances, ordered as in `solve`.

        What own coefficients inherit from shared ones is sampled.
        """
        shared = 1 / self.diagonal
        shared[self.dense] = np.square(self.correlate(np.eye(len(self.dense)))).sum(axis=1)
        signs = rng.integers(2, size=(len(shared), draws), dtype=np.int8) * 2.0 - 1
        noise = signs / np.sqrt(self.diagonal)[:, None]
        noise[self.dense] = self.correlate(signs[self.dense])
        inherited = self.gain_matrix @ (self.links @ noise)
        own = np.bincount(self.blocks.rows, self.root**2, self.blocks.size)
        return np.append(shared, own + np.einsum("pk,pk->p", inherited, inherited) / draws)


def _first_links(links: sp.csr_array) -> np.ndarray:
    """Return each pair's lowest shared coefficient, or -1."""
    first, linked = np.full(links.shape[0], -1), np.diff(links.indptr) > 0
    first[linked] = np.minimum.reduceat(links.indices, links.indptr[:-1][linked])
    return first
