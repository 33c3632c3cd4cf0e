"""Describes the features that one model version knows.

A *context* feature describes the occasion of an impression: a constant, the article's age, the position, or a
value of a visitor attribute. An *article* feature is a constant or a value of an article attribute.
"""

import hashlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from recommender import limits
from recommender.bandit.features.attributes import OFFERED_ID, Attributes
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.vocabulary import Vocabulary, compacted, rows_of

AGE_STEPS = 3600 * np.array([0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 24, 36, 48, 72, 120, 168, 336, 720])
POSITION_STEPS = np.array([2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 20, 30, 50, 100])

CONSTANT = 0  # the first feature, and the first attribute, of both sides
FIRST_AGE = 1
FIRST_POSITION = FIRST_AGE + len(AGE_STEPS)
FIRST_VISITOR = FIRST_POSITION + len(POSITION_STEPS)

AGE, POSITION, FIRST_VISITOR_ATTRIBUTE = 1, 2, 3  # context attributes
ITSELF, FIRST_ARTICLE_ATTRIBUTE = 1, 2  # article attributes; ITSELF is the article's id

MOST_VISITOR_VALUES = 1000
MOST_ARTICLE_VALUES = 20_000
_FEW_ENTRIES = 50_000  # multiplying by so many is quicker than taking columns
_SPELT_OUT = 32  # features in an inline article's name; more are replaced by a digest

Visitor = tuple[int, ...]  # the context features of a profile


def age_step(seconds: np.ndarray) -> np.ndarray:
    """Return how many of the age steps each age has passed, which is 0 for a new article."""
    return np.searchsorted(AGE_STEPS, seconds, side="right")


def position_step(position: np.ndarray) -> np.ndarray:
    """Return how many of the position steps each position has passed, which is 0 at the top."""
    return np.searchsorted(POSITION_STEPS, position, side="right")


SLATE_STEPS: list[int] = position_step(np.arange(1, limits.COUNT + 1)).tolist()


def _context_vocabulary() -> Vocabulary:
    reserved = [CONSTANT, *[AGE] * len(AGE_STEPS), *[POSITION] * len(POSITION_STEPS)]
    return Vocabulary(MOST_VISITOR_VALUES, FIRST_VISITOR_ATTRIBUTE, reserved)


def _article_vocabulary() -> Vocabulary:
    return Vocabulary(MOST_ARTICLE_VALUES, FIRST_ARTICLE_ATTRIBUTE, [CONSTANT])


@dataclass(frozen=True)
class Encoded:
    """Holds articles as one model sees them, a row for each."""

    hashes: np.ndarray  # of their names
    numbers: np.ndarray  # -1 where there is no evidence
    features: sp.csr_array  # (articles, article features)
    unseen: sp.csr_array  # (articles, article attributes): where one has a value that the model has never met
    age_steps: np.ndarray

    def sums(self, features: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Add up, for each article, the values of those of the given features that it has.

        The cost follows how often these features occur, and not how many others the articles have.
        """
        if len(features) == 1 and features[0] == CONSTANT:
            return np.repeat(values, len(self.hashes), axis=0)
        if self.features.nnz > _FEW_ENTRIES:
            return self.by_feature[:, features] @ values
        dense = np.zeros(self.features.shape[1], values.dtype)
        dense[features] = values
        return self.features @ dense

    @cached_property
    def by_feature(self) -> sp.csc_array:
        """Return `features` in a form from which a few columns are quickly taken."""
        return self.features.tocsc()

    @cached_property
    def compact(self) -> tuple[np.ndarray, sp.csr_array]:
        """Return the features that any of these articles has, and the (articles, those features) matrix."""
        return compacted(self.features)

    def take(self, rows: np.ndarray) -> "Encoded":
        """Return the articles in the given rows."""
        return Encoded(*(getattr(self, one.name)[rows] for one in fields(self)))


@dataclass
class FeatureSpace:
    """Numbers the context features, the article features and the articles of one model version."""

    context: Vocabulary = field(default_factory=_context_vocabulary)
    article: Vocabulary = field(default_factory=_article_vocabulary)
    article_numbers: dict[str, int] = field(default_factory=dict)
    # (articles, article features): each article as it was last shown, so its evidence follows it through an edit
    article_features: sp.csr_array = field(default_factory=lambda: sp.csr_array((0, 1), dtype=np.float32))
    arms: str | None = None  # an attribute: articles that agree on it are numbered, and learnt about, as one
    signed: bool = False  # inline articles' rewards go below 0, and a rate p of theirs stands for 2p - 1

    def summary(self) -> dict[str, Any]:
        """Return how many articles are known, and how many values of each attribute."""
        visitor, article = (
            {name: len(attribute.features) for name, attribute in side.attributes.items()}
            for side in (self.context, self.article)
        )
        return {"articles": len(self.article_numbers), "visitor_values": visitor, "article_values": article}

    def copy(self) -> "FeatureSpace":
        """Return a copy that can be extended without changing this space."""
        context, article, numbers = self.context.copy(), self.article.copy(), dict(self.article_numbers)
        return FeatureSpace(context, article, numbers, self.article_features.copy(), self.arms, self.signed)

    def owners(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the attribute of each context feature, and that of each article feature."""
        return np.array(self.context.owners), np.array(self.article.owners)

    def groups_of(self, context: np.ndarray, feature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the group of each cross, as an index into a (context attributes, article attributes) array."""
        contexts, articles = self.owners()
        return contexts[context], articles[feature]

    def hashes(self) -> np.ndarray:
        """Return the hash of each numbered article's name."""
        return _hashes(self.article_numbers)

    def describing(self, articles: np.ndarray) -> "FeatureSpace":
        """Return the space with the features of these articles alone. Others get theirs back when next shown."""
        wanted = np.bincount(articles, minlength=self.article_features.shape[0]) > 0
        if wanted.all():
            return self
        features = sp.diags_array(wanted, dtype=np.float32, format="csr") @ self.article_features
        return replace(self, article_features=features.sorted_indices())

    def arm(self, article_id: str, attributes: Attributes, features: tuple[int, ...]) -> str:
        """Name what an article is learnt about as. `features` are those of its attributes, without the constant.

        An inline article may have other features in each request. Each combination is learnt about by itself.
        """
        if self.arms is not None:
            return str(attributes.get(self.arms, ""))
        if OFFERED_ID not in attributes:
            return article_id
        if len(features) <= _SPELT_OUT:
            return f"{article_id}\0{features}"
        return f"{article_id}\0{hashlib.blake2b(np.array(features, '<i4').tobytes(), digest_size=8).hexdigest()}"

    def signed_columns(self, pool: Pool) -> np.ndarray | None:
        """Return a mask of the pool's rates that stand for 2p - 1, or None if none does."""
        signed = np.array([OFFERED_ID in one for one in pool.attributes] if self.signed else [], bool)
        return signed if signed.any() else None

    def encode(self, pool: Pool) -> Encoded:
        """Return the pool's articles as this space sees them."""
        features, unseen = self.article.encode_many(pool.attributes)
        names = pool.ids
        if self.arms is not None or any(OFFERED_ID in one for one in pool.attributes):
            names = list(map(self.arm, pool.ids, pool.attributes, (row[1:] for row in rows_of(features))))
        numbers = np.array([self.article_numbers.get(name, -1) for name in names], dtype=np.int64)
        return Encoded(_hashes(names), numbers, features, unseen, age_step(pool.age_seconds))


def _hashes(names: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(zlib.crc32, map(str.encode, names)), np.int64)
