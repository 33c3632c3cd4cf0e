"""This module learns from the stored reads what a model version knows about articles and who reads them."""

from contextlib import suppress
from functools import cached_property, partial

from recommender.bandit.readers.readership import REFIT_READS, REFRESH_READS, Readership, Reads, learn_readership
from recommender.errors import BrokenModel
from recommender.settings import Settings
from recommender.store import catalogue, descriptions, versions
from recommender.store.engine.database import Database
from recommender.store.readers.matrix import matrix

FEW_READS = 1_000_000  # so many can be learnt from beside the largest fit, in the memory that a refit may take


class NextReadership:
    """This makes the readership that follows a version's. After version 0, it starts from scratch."""

    def __init__(self, database: Database, settings: Settings, version: int) -> None:
        self._database, self._settings, self._known = database, settings, None
        with suppress(BrokenModel), database.read() as session:
            self._known = versions.readership_of(session, version)
        self._most = REFRESH_READS if self._known else REFIT_READS

    @cached_property
    def _reads(self) -> Reads:
        return matrix(self._database, self._most if self._settings.reader_history else 0)

    def has_new_views(self) -> bool:
        """Tell whether page views have come or gone. Clicks wait for the version that learns from their impressions."""
        views = self._reads.views()
        return views != self._known.views if self._known else any(views)

    def learn_if_small(self, now: float) -> Readership | None:
        """Return what `learn` does, or None if that would take much memory."""
        return self.learn(now) if len(self._reads.article) <= FEW_READS else None

    def learn(self, now: float) -> Readership | None:
        """Return the readership, or None until somebody reads. An impersonal site has one too, for `related_to`."""
        if self._settings.reader_history and not len(self._reads.article):
            return None
        with self._database.read() as session:
            live = descriptions.as_live(catalogue.births(session, now, self._settings.max_article_age_days))
        describe, whole = partial(descriptions.describe_from, self._database), len(self._reads.article) < self._most / 2
        return learn_readership(self._known, live._replace(now=now), self._reads, describe, whole)
