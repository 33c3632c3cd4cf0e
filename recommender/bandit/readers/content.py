"""Turns what an article says into two short vectors: one from its words and attributes, and one from its embedding.

The first is latent semantic analysis (Deerwester et al. 1990) of TF-IDF, fitted to the site's own articles, so it needs
no language model. scikit-learn is slow to load, and is imported when it is first used.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from recommender.bandit.features.attributes import Attributes, values_of

CHARACTERS = 2000  # of a text that are read, since a story says what it is about at its start
RANK = 64  # of each vector, at most
MOST_TERMS = 20_000
_STEM = 5  # letters of a word that are kept, which joins most of its inflections in most languages
_HASHES = 2**22
# Thai, Lao, Burmese, Khmer, Japanese and Chinese have no spaces, and Korean joins particles to its words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_MARKUP = re.compile(r"</?[a-z][^<>]*>|&\w+;")


class Description(NamedTuple):
    """Holds what one version of an article says."""

    key: int
    version: int
    title: str
    text: str
    attributes: Attributes
    embedding: np.ndarray | None = None


@dataclass
class Projection:
    """Maps vectors to a few dimensions, in which the average article is at 0 and each article has length 1."""

    basis: np.ndarray  # (inputs, rank)
    centre: np.ndarray  # (rank,)

    @classmethod
    def fit(cls, rows: np.ndarray | sp.csr_array) -> "Projection":
        """Fit the projection that keeps the most of (articles, inputs) rows, which have length 1."""
        basis = np.eye(rows.shape[1]) if rows.shape[1] <= RANK else leading_directions(rows, RANK)[0]
        vectors = unit(rows @ basis)
        # The two extra articles keep a small catalogue's few from being pushed apart, or a lone one from vanishing.
        centre = vectors.sum(axis=0) / (len(vectors) + 2)
        return cls(basis.astype(np.float16), centre.astype(np.float32))

    def __call__(self, rows: np.ndarray | sp.csr_array) -> np.ndarray:
        """Return (articles, rank) vectors. Articles that say nothing, as galleries may, come out alike."""
        if sp.issparse(rows):
            used = np.unique(rows.indices)  # type: ignore[union-attr]
            vectors = unit(rows[:, used] @ self.basis[used].astype(np.float32))
        else:
            vectors = unit(rows @ self.basis.astype(np.float32))
        return unit(vectors - self.centre)


@dataclass
class ContentEncoder:
    """Holds the site's terms with their rarities, and the projections of text and of embeddings."""

    terms: np.ndarray  # sorted hashes
    rarity: np.ndarray  # the inverse document frequency of each
    text: Projection
    embedding: Projection
    articles: int  # that it was fitted to

    @classmethod
    def fit(cls, articles: Sequence[Description]) -> "ContentEncoder":
        """Fit an encoder to some articles. Embeddings are expected to be as long as the first article's."""
        from sklearn.feature_extraction.text import TfidfTransformer

        counts = _term_counts(articles)
        terms, having = np.unique(counts.indices, return_counts=True)
        terms = np.sort(terms[np.argsort(-having, kind="stable")[:MOST_TERMS]])
        counts = _only(counts, terms)
        rarity = TfidfTransformer().fit(counts).idf_.astype(np.float32) if len(terms) else np.zeros(0, np.float32)
        length = next((len(one.embedding) for one in articles if one.embedding is not None), 0)
        text, embedding = Projection.fit(_weighted(counts, rarity)), Projection.fit(_embeddings(articles, length))
        return cls(terms, rarity, text, embedding, len(articles))

    @property
    def widths(self) -> tuple[int, int]:
        """Return the lengths of an article's two vectors."""
        return len(self.text.centre), len(self.embedding.centre)

    def knows_embeddings(self, articles: Sequence[Description]) -> bool:
        """Tell whether the articles' embeddings are of the length that this encoder was fitted to."""
        return all(one.embedding is None or len(one.embedding) == len(self.embedding.basis) for one in articles)

    def __call__(self, articles: Sequence[Description]) -> np.ndarray:
        """Return each article's two vectors side by side, as (articles, both widths)."""
        text = self.text(_weighted(_only(_term_counts(articles), self.terms), self.rarity))
        return np.hstack([text, self.embedding(_embeddings(articles, len(self.embedding.basis)))], dtype=np.float32)


def terms_of(article: Description) -> list[str]:
    """List the stems of an article's words, pairs of characters where a script has no spaces, and its attributes."""
    text = unicodedata.normalize("NFKC", f"{article.title} {article.text[:CHARACTERS]}").casefold()
    text = _MARKUP.sub(" ", text).translate(_separators())
    pairs = [run[at : at + 2] for run in _UNSPACED.findall(text) for at in range(max(len(run) - 1, 1))]
    attributes = [f"{name}={one}" for name, value in article.attributes.items() for one in values_of(value)]
    return [word[:_STEM] for word in _UNSPACED.sub(" ", text).split()] + pairs + attributes


def leading_directions(matrix: np.ndarray | sp.csr_array, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a matrix's first right singular vectors as (columns, up to `rank`), and their singular values."""
    from sklearn.utils.extmath import randomized_svd

    _, sizes, directions = randomized_svd(matrix, min(rank, *matrix.shape), n_iter=3, random_state=0)
    real = sizes > 1e-4 * sizes[0]
    return directions[real].T, sizes[real]


def unit(vectors: np.ndarray, least: float = 1e-9) -> np.ndarray:
    """Scale (n, width) vectors to length 1. Those that are not much longer than `least` come out shorter."""
    return vectors / (np.sqrt(np.einsum("nk,nk->n", vectors, vectors)) + least)[:, None]


@cache
def _separators() -> dict[int, str]:
    """Map punctuation and symbols to spaces. Splitting at `\\W` would also cut Indic words at each vowel sign."""
    return {point: " " for point in range(0x20000) if unicodedata.category(chr(point))[0] in "PS"}


def _term_counts(articles: Sequence[Description]) -> sp.csr_array:
    """Return how often each article has each hashed term."""
    from sklearn.feature_extraction import FeatureHasher

    hasher = FeatureHasher(_HASHES, input_type="string", dtype=np.float32, alternate_sign=False)
    return sp.csr_array(hasher.transform(map(terms_of, articles)) if articles else (0, _HASHES), dtype=np.float32)


def _only(counts: sp.csr_array, terms: np.ndarray) -> sp.csr_array:
    """Return the columns of some sorted terms, at a cost that does not grow with the number of hashes."""
    entries = counts.tocoo()
    known = np.isin(entries.col, terms, kind="sort")
    places = entries.row[known], np.searchsorted(terms, entries.col[known])
    return sp.csr_array((entries.data[known], places), shape=(counts.shape[0], len(terms)))


def _weighted(counts: sp.csr_array, rarity: np.ndarray) -> sp.csr_array:
    """Return TF-IDF rows of length 1, in which a term's repeats count by their logarithm."""
    weighted = counts.copy()
    weighted.data = (1 + np.log(counts.data)) * rarity[counts.indices]
    weighted.data /= np.repeat(np.sqrt(weighted.power(2).sum(axis=1)), np.diff(counts.indptr))
    return weighted


def _embeddings(articles: Sequence[Description], length: int) -> np.ndarray:
    """Return (articles, length) embeddings of length 1, with 0 for one that is missing or has another length."""
    rows = np.zeros((len(articles), length), np.float32)
    for row, article in zip(rows, articles, strict=True):
        if article.embedding is not None and len(article.embedding) == length:
            row[:] = article.embedding / max(np.abs(article.embedding).max(), 1e-37)  # or its square might overflow
    return unit(rows)
