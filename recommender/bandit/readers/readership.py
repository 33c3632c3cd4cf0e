"""Holds all that the signals need to know about articles. It is part of a model version, and names no reader."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from recommender.bandit.features.distinct import distinct
from recommender.bandit.features.pool import Pool
from recommender.bandit.models.design import find
from recommender.bandit.readers.audiences import Audiences
from recommender.bandit.readers.content import ContentEncoder, Description
from recommender.bandit.readers.history import article_keys
from recommender.bandit.readers.trending import trends

REFIT_READS, REFRESH_READS = 5_000_000, 300_000  # of the latest readers, that each job learns from
MOST_OLD = 30_000  # articles that are no longer live; the most read are kept
FITTED_TO = 20_000  # articles, the latest first
FEW_ARTICLES = 5000  # so many can be encoded again in a refresh
GROWTH = 0.1  # the share of new articles at which that is done; a larger site waits until its articles have doubled
_AT_ONCE, _SAMPLED = 5000, 100

Describe = Callable[[list[str]], Sequence[Description]]  # leaves out the ids that it does not know


class Reads(NamedTuple):
    """Holds some readers' whole histories as (reads,) arrays, and the id of each article in them by its key."""

    reader: np.ndarray
    article: np.ndarray
    read_at: np.ndarray
    clicked: np.ndarray
    ids: Mapping[int, str]

    def before(self, time: float) -> "Reads":
        """Return the reads that came before a time."""
        earlier = self.read_at < time
        return Reads(
            self.reader[earlier], self.article[earlier], self.read_at[earlier], self.clicked[earlier], self.ids
        )

    def views(self) -> list[float]:
        """Return a summary that changes whenever the page views among them do."""
        viewed = self.clicked == 0
        return [float(viewed.sum()), float(np.sum(self.article[viewed] % 2**20 + self.read_at[viewed] // 1))]


NO_READS = Reads(*np.zeros((4, 0), np.int64), {})  # type: ignore[call-arg]


class LiveArticles(NamedTuple):
    """Lists the articles that can be shown, with (articles,) arrays of their keys, version numbers and births."""

    ids: list[str]
    keys: np.ndarray
    versions: np.ndarray
    born: np.ndarray
    now: float = 0.0  # the time at which they are live, which only trends need

    @classmethod
    def of(cls, pool: Pool, versions: np.ndarray, born: np.ndarray, now: float = 0.0) -> "LiveArticles":
        """List a pool's articles."""
        return cls(pool.ids, pool.keys, versions, born, now)

    def take(self, rows: np.ndarray) -> "LiveArticles":
        """Return the articles in the given rows."""
        ids = [self.ids[one] for one in rows]
        return LiveArticles(ids, self.keys[rows], self.versions[rows], self.born[rows], self.now)


@dataclass
class Readership:
    """Has a row for each article that is live or much read, in order of key."""

    keys: np.ndarray
    versions: np.ndarray  # that `content` was made from
    encoder: ContentEncoder
    content: np.ndarray  # (articles, the encoder's widths)
    audiences: Audiences
    trends: np.ndarray  # (articles, 2)
    views: list[float]  # sums up the page views that it was learnt from
    added: int = 0  # articles that came after the encoder was fitted

    @classmethod
    def fit(cls, live: LiveArticles, reads: Reads, describe: Describe) -> "Readership":
        """Learn everything from scratch."""
        ids = [live.ids[one] for one in np.argsort(-live.born, kind="stable")] + _old(live, reads)
        first = describe(ids[:FITTED_TO])
        encoder = ContentEncoder.fit(first)
        nothing = np.zeros((0, sum(encoder.widths)), np.float32)
        audiences = Audiences.fit(sp.csr_array((0, 0), dtype=np.float32), nothing)
        empty = cls(np.zeros(0, np.int64), np.zeros(0, np.int64), encoder, nothing, audiences, np.zeros((0, 2)), [])
        return replace(empty.including(first).described(ids[FITTED_TO:], describe), added=0).learnt(live, reads)

    def refreshed(self, live: LiveArticles, reads: Reads, describe: Describe, whole: bool) -> "Readership":
        """Add new and changed articles, and learn from the latest readers. `whole` says that these are all readers."""
        old = _old(live, reads)
        unknown = [name for name, row in zip(old, find(self.keys, article_keys(old)), strict=True) if row < 0]
        new = self.outdated(live) + unknown[: max(MOST_OLD + len(live.ids) - len(self.keys), 0)]
        growth = (self.added + len(new)) / max(self.encoder.articles, 1)
        cheap = whole and len(live.ids) + len(old) <= FEW_ARTICLES
        outgrown = growth > GROWTH if cheap else growth > 1 and self.encoder.articles < FITTED_TO
        if outgrown or not self.encoder.knows_embeddings(describe(new[:_SAMPLED])):
            return self.fit(live, reads, describe)
        return self.described(new, describe).learnt(live, reads, whole)

    def outdated(self, live: LiveArticles) -> list[str]:
        """List the live articles that have no row, or have changed since they got it, the latest first."""
        rows = find(self.keys, live.keys)
        columns = np.flatnonzero(np.append(self.versions, 0)[rows] != live.versions)
        return [live.ids[one] for one in columns[np.argsort(-live.born[columns], kind="stable")]]

    def described(self, ids: list[str], describe: Describe) -> "Readership":
        """Return the readership with rows for these articles, which are looked up a few at a time."""
        readership = self
        for start in range(0, len(ids), _AT_ONCE):
            readership = readership.including(describe(ids[start : start + _AT_ONCE]))
        return readership

    def including(self, articles: Sequence[Description]) -> "Readership":
        """Return the readership with these articles' content. One that had a row keeps what its readers have shown."""
        if not articles:
            return self
        new_keys, new_versions = np.array([(one.key, one.version) for one in articles], np.int64).T
        keys, source = np.unique(np.append(new_keys, self.keys), return_index=True)
        content = np.vstack([self.encoder(articles), self.content], dtype=np.float16)[source]
        rows = find(self.keys, keys)
        return replace(
            self,
            keys=keys,
            versions=np.append(new_versions, self.versions)[source],
            content=content,
            audiences=self.audiences.of_articles(rows, content),
            trends=np.vstack([self.trends, np.zeros(2)], dtype=np.float32)[rows],
            added=self.added + len(articles),
        )

    def learnt(self, live: LiveArticles, reads: Reads, whole: bool = True) -> "Readership":
        """Return the same articles with the audiences and trends that these reads show."""
        keys, article = distinct(reads.article)
        row, content = find(self.keys, keys)[article], self.content.astype(np.float32)
        known, shape = row >= 0, (int(reads.reader.max(initial=-1)) + 1, len(self.keys))
        matrix = sp.csr_array((np.ones(known.sum(), np.float32), (reads.reader[known], row[known])), shape=shape)
        anew = whole or not len(self.audiences.typical) or matrix.nnz > self.audiences.readers.sum()
        audiences = Audiences.fit(matrix, content) if anew else self.audiences.updated(matrix, content)

        rows = find(self.keys, live.keys)
        column, born, rows = np.full(len(self.keys) + 1, -1), live.born[rows >= 0], rows[rows >= 0]
        column[rows] = np.arange(len(rows))
        viewed, rising = (reads.clicked == 0) & (column[row] >= 0), np.zeros((len(self.keys), 2), np.float32)
        rising[rows] = trends(column[row[viewed]], reads.read_at[viewed], born, live.now)
        return replace(self, audiences=audiences, trends=rising, views=reads.views())


def learn_readership(
    known: Readership | None, live: LiveArticles, reads: Reads, describe: Describe, whole: bool
) -> Readership:
    """Refresh a readership or, without one, fit one. `whole` says that the reads are those of all readers."""
    return known.refreshed(live, reads, describe, whole) if known else Readership.fit(live, reads, describe)


def with_live_articles(readership: Readership | None, live: LiveArticles, describe: Describe) -> Readership:
    """Return a readership that can be served, with the latest of the articles that came after it.

    Before the first model version there is none, and the live articles' content is all that is known.
    """
    if readership is None:
        return Readership.fit(live.take(np.argsort(-live.born, kind="stable")[:_AT_ONCE]), NO_READS, describe)
    return readership.described(readership.outdated(live)[:_AT_ONCE], describe)


def _old(live: LiveArticles, reads: Reads) -> list[str]:
    """List the articles that were read and are not live, the most read first."""
    keys, readers = np.unique(reads.article, return_counts=True)
    old = ~np.isin(keys, live.keys)
    return [reads.ids[key] for key in keys[old][np.argsort(-readers[old], kind="stable")[:MOST_OLD]].tolist()]
