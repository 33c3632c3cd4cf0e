"""Holds what is known about one reader, in the form in which it is stored, served and logged."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

KEY = np.dtype("<i8")
MOST_READS = 500  # that are kept for each reader, by default
MOST_IGNORED = 200  # impressions that are remembered for each reader

# A key is a multiple of 4, which leaves room in a stored read for these flags.
CLICKED = 1  # the history does not withhold the article: it came by a click, for which `recent_clicks` decides
EXCLUDED = 2  # it says nothing of the reader's taste, because the operator has taken it out of learning
FLAGS = CLICKED | EXCLUDED


def article_key(article_id: str) -> int:
    """Return the number that stands for an article in a history. It is stored, so it must never change."""
    return xxh3_64_intdigest(article_id.encode()) >> 3 << 2


def article_keys(article_ids: Iterable[str]) -> np.ndarray:
    """Return the (articles,) keys of some article ids."""
    return np.fromiter(map(article_key, article_ids), KEY)


class History(NamedTuple):
    """Lists by their keys the articles that a reader has read and ignored, and the one that they are looking at."""

    reads: np.ndarray  # with their flags
    ignored: np.ndarray  # once for each impression that settled without a click
    related_to: int = 0

    def withheld(self) -> np.ndarray:
        """Return the keys of the articles that are not to be offered. Those that keep a flag match no article."""
        keys = self.reads & ~EXCLUDED
        return np.append(keys, self.related_to) if self.related_to else keys

    def packed(self) -> bytes:
        """Return the history as it is logged with a request."""
        head = np.array([len(self.reads), self.related_to], KEY)
        return head.tobytes() + self.reads.astype(KEY).tobytes() + self.ignored.astype(KEY).tobytes()

    @classmethod
    def unpacked(cls, stored: bytes) -> "History":
        """Undo `packed`."""
        keys = np.frombuffer(stored, KEY)
        end = 2 + keys.item(0)
        return cls(keys[2:end], keys[end:], keys.item(1))
