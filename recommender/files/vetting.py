"""Samples a log file as it is staged, and refuses it if it plainly contradicts the log."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter
from typing import TypeVar

import msgspec
import numpy as np

from recommender.bandit.features.attributes import Attributes
from recommender.bandit.features.counts import NO_EVENTS, Events
from recommender.bandit.training.contradiction import contradiction
from recommender.errors import Conflict
from recommender.files.events import Event
from recommender.runtime.workers import one_core
from recommender.store import catalogue
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine.database import Database
from recommender.store.log.evidence import CELL, StoredLookups, latest_impressions

SAMPLE = 100_000  # the most impressions that are compared, of the file and of the log

_CELL = attrgetter(*CELL)

T = TypeVar("T")


class Sample:
    """Keeps a random share of some rows, which halves whenever they grow too many."""

    def __init__(self) -> None:
        self.events, self._share, self._rng = NO_EVENTS, 1.0, np.random.default_rng(0)

    def add(self, rows: Sequence[Event]) -> None:
        """Offer more rows. Those that are not to be learnt from are left out."""
        drawn = compress(rows, (self._rng.random(len(rows)) < self._share).tolist())
        if kept := [one for one in drawn if one.learn]:
            cells, rewards = np.array(list(map(_CELL, kept)), np.int64).T, np.array([one.reward for one in kept])
            self.events = Events.joined([self.events, Events(*[*cells, np.ones(len(kept)), rewards.clip(0)])])
        if (size := len(self.events.profile)) > SAMPLE:
            self.events, self._share = self.events[self._rng.random(size) < 0.5], self._share / 2


def vet(
    database: Database,
    name: str,
    samples: Iterable[Sample],
    profiles: Iterable[dict[int, str]],
    outside: Iterable[dict[int, ArticleVersion]],
) -> None:
    """Raise `Conflict` if any sample of a file plainly contradicts the log.

    The file's profiles, and its article versions outside the catalogue, come in chunks by id. They are not stored yet.
    """
    parts = [one.events for one in samples if len(one.events.profile)]
    if not parts or not (log := latest_impressions(database, SAMPLE)).rewards.any():
        return
    stored, file = StoredLookups(database), Events.joined(parts)
    with database.read() as session:  # which finds the staged versions too
        versions = catalogue.by_number(session, np.unique(file.article_version).tolist())
    versions |= _among(outside, file.article_version)
    readers, articles = (np.unique(one).tolist() for one in (log.profile, log.article_version))
    lookups = _Lookups(
        dict(zip(readers, stored.profiles(readers), strict=True))
        | {key: msgspec.json.decode(text) for key, text in _among(profiles, file.profile).items()},
        {key: (one.article_id, msgspec.json.decode(one.attributes)) for key, one in versions.items()}
        | dict(zip(articles, stored.articles(articles), strict=True)),
    )
    for part in parts:
        with one_core():
            reason = contradiction(part, log, lookups)
        if reason:
            raise Conflict(
                f"{name} contradicts the log: {reason}. Nothing was stored."
                " If the file is right, import it with --force (force=True in Python)"
            )


def _among(chunks: Iterable[dict[int, T]], ids: np.ndarray) -> dict[int, T]:
    wanted = set(ids.tolist())
    return {key: chunk[key] for chunk in chunks for key in wanted.intersection(chunk)}


@dataclass(frozen=True)
class _Lookups:
    """Looks up the samples' profiles and article versions in memory."""

    readers: dict[int, Attributes]
    versions: dict[int, tuple[str, Attributes]]

    def profiles(self, ids: list[int]) -> list[Attributes]:
        return [self.readers[one] for one in ids]

    def articles(self, versions: list[int]) -> list[tuple[str, Attributes]]:
        return [self.versions[one] for one in versions]
