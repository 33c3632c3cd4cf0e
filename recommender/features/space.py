"""The features that one model version knows.

A *context* feature describes the occasion of an impression: a constant, the article's age, the position, or a
value of a visitor attribute. An *article* feature is a constant or a value of an article attribute.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from recommender import limits
from recommender.features.attributes import OFFERED_ID, Attributes
from recommender.features.pool import Pool
from recommender.features.vocabulary import Vocabulary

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

Visitor = tuple[int, ...]  # the context features of a profile


def age_step(seconds: np.ndarray) -> np.ndarray:
    """How many of the age steps have been passed; 0 for a new article."""
    return np.searchsorted(AGE_STEPS, seconds, side="right")


def position_step(position: np.ndarray) -> np.ndarray:
    """How many of the position steps have been passed; 0 at the top."""
    return np.searchsorted(POSITION_STEPS, position, side="right")


SLATE_STEPS: list[int] = position_step(np.arange(1, limits.COUNT + 1)).tolist()


def _context_vocabulary() -> Vocabulary:
    reserved = [CONSTANT, *[AGE] * len(AGE_STEPS), *[POSITION] * len(POSITION_STEPS)]
    return Vocabulary(MOST_VISITOR_VALUES, FIRST_VISITOR_ATTRIBUTE, reserved)


def _article_vocabulary() -> Vocabulary:
    return Vocabulary(MOST_ARTICLE_VALUES, FIRST_ARTICLE_ATTRIBUTE, [CONSTANT])


@dataclass(frozen=True)
class Encoded:
    """Articles as one model sees them, a row for each."""

    hashes: np.ndarray  # of their names
    numbers: np.ndarray  # -1 where there is no evidence
    features: sp.csr_array  # (articles, article features)
    unseen: sp.csr_array  # (articles, article attributes): where one has a value that the model has never met
    age_steps: np.ndarray

    def take(self, rows: np.ndarray) -> "Encoded":
        return Encoded(
            self.hashes[rows], self.numbers[rows], self.features[rows], self.unseen[rows], self.age_steps[rows]
        )


@dataclass
class FeatureSpace:
    context: Vocabulary = field(default_factory=_context_vocabulary)
    article: Vocabulary = field(default_factory=_article_vocabulary)
    article_numbers: dict[str, int] = field(default_factory=dict)
    # (articles, article features): each article as it was last shown, so its evidence follows it through an edit
    article_features: sp.csr_array = field(default_factory=lambda: sp.csr_array((0, 1), dtype=np.float32))
    arms: str | None = None  # an attribute: articles that agree on it are numbered, and learnt about, as one
    signed: bool = False  # offered articles' rewards go below 0, and a rate p of theirs stands for 2p - 1

    def summary(self) -> dict[str, Any]:
        visitor, article = (
            {name: len(attribute.features) for name, attribute in side.attributes.items()}
            for side in (self.context, self.article)
        )
        return {"articles": len(self.article_numbers), "visitor_values": visitor, "article_values": article}

    def copy(self) -> "FeatureSpace":
        """One that can be extended."""
        return FeatureSpace(
            self.context.copy(),
            self.article.copy(),
            dict(self.article_numbers),
            self.article_features.copy(),
            self.arms,
            self.signed,
        )

    def arm(self, article_id: str, attributes: Attributes) -> str:
        """An offered article may have other features in each request. Each combination is learnt about by itself."""
        if self.arms is not None:
            return str(attributes.get(self.arms, ""))
        return f"{article_id}\0{self.article.encode(attributes)}" if OFFERED_ID in attributes else article_id

    def signed_columns(self, pool: Pool) -> np.ndarray | None:
        """Which of a pool's rates stand for 2p - 1, if any."""
        signed = np.array([OFFERED_ID in one for one in pool.attributes] if self.signed else [], bool)
        return signed if signed.any() else None

    def encode(self, pool: Pool) -> Encoded:
        names = list(map(self.arm, pool.ids, pool.attributes))
        numbers = np.array([self.article_numbers.get(name, -1) for name in names], dtype=np.int64)
        return Encoded(
            name_hashes(names), numbers, *self.article.encode_many(pool.attributes), age_step(pool.age_seconds)
        )


def name_hashes(names: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(zlib.crc32, map(str.encode, names)), np.int64)
