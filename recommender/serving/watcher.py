"""Keeps a process's shelf in step with the database, away from the requests."""

import threading
from contextlib import suppress
from dataclasses import replace

import structlog

from recommender.clock import DAY
from recommender.errors import BrokenModel, Unavailable
from recommender.models.base import Model
from recommender.policies import tuning
from recommender.policies.base import Policy
from recommender.serving.shelf import LARGE, Listing, Shelf, Stock
from recommender.settings import Settings
from recommender.store import catalogue, versions
from recommender.store.database import Database, Session

POLL_SECONDS = 0.25

log = structlog.get_logger()


class Watcher:
    def __init__(self, database: Database, settings: Settings, policy: Policy) -> None:
        self._database, self._settings, self._policy = database, settings, policy
        self._stock = Stock(0, {}, 0, policy.empty(), policy, {})
        self._shelf: Shelf | None = None
        self._wanted_version = 0
        self._stale, self._now = True, 0.0
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._poll, name="recommender-watcher", daemon=True)

    def shelf(self, now: float) -> Shelf:
        self._now, shelf = now, self._shelf
        if shelf and not self._stale and (shelf.will_do(now) or shelf.holds_at(now)):
            return shelf
        with self._lock:
            if self._stale:
                self._stale = False
                try:
                    self._read()
                except BaseException:
                    self._stale = True
                    raise
            if not self._thread.ident:
                self._thread.start()
            return self._restock(now)

    def changed(self) -> None:
        """This process has changed the catalogue or the model, and its next call must see that."""
        if self._shelf and len(self._shelf.pool) > LARGE:  # the caller waits for it, and requests do not
            with self._lock, suppress(Unavailable):
                self._read()
                self._restock(self._now)
                return
        self._stale = True

    def close(self) -> None:
        self._closed.set()
        if self._thread.ident:
            self._thread.join()

    def _poll(self) -> None:
        failing = False
        while not self._closed.wait(POLL_SECONDS):
            try:
                with self._lock:
                    if not self._stale:
                        self._read()
                        self._restock(self._now)
                failing = False
            except Exception as error:
                if not failing:
                    log.error("could not look for changes", exc_info=error)
                failing = True

    def _restock(self, now: float) -> Shelf:
        if not self._shelf or self._shelf.stock is not self._stock or not self._shelf.holds_at(now):
            shelf = Shelf(self._stock, self._settings, now)
            if self._shelf and len(shelf.pool) > LARGE and self._shelf.will_do(now):  # no request is waiting for it
                shelf.chooser.warm()
            self._shelf = shelf
        return self._shelf

    def _read(self) -> None:
        stock, settings = self._stock, self._settings
        with self._database.read() as session:
            if (revision := catalogue.revision(session)) != stock.revision:
                listings = self._listings(session, stock if revision > stock.revision else None)
                stock = replace(stock, revision=revision, listings=listings)
            wanted = versions.serving(session, settings.policy, self._policy.recipe_key())
            if wanted != self._wanted_version:
                version, model = self._usable(session, wanted)
                tuned, delays = (
                    versions.tuning_of(session, version, settings.policy),
                    versions.delays_of(session, version),
                )
                policy = tuning.applied(self._policy, settings.policy_options, tuned)
                stock = replace(
                    stock, model_version=version, model=model, policy=policy, click_windows=delays.windows()
                )
        self._stock, self._wanted_version = stock, wanted

    def _listings(self, session: Session, known: Stock | None) -> dict[str, Listing]:
        listings = dict(known.listings) if known else {}
        for number, version in catalogue.since(session, known.revision if known else 0):
            if version.status == catalogue.LISTED:
                listings[version.article_id] = Listing.of(number, version, self._settings.max_article_age_days)
            else:
                listings.pop(version.article_id, None)
        # A day's margin, in case the clock steps back.
        return {name: listings[name] for name in sorted(listings) if listings[name].live_until > self._now - DAY}

    def _usable(self, session: Session, wanted: int) -> tuple[int, Model]:
        """The wanted version or, if it is damaged, the last good one."""
        for version in [wanted, *versions.before(session, wanted)] if wanted else []:
            try:
                return version, versions.load(session, version, self._policy.model_type)
            except BrokenModel as error:
                log.error("model version is unusable", model_version=version, reason=str(error))
        return self._stock.model_version, self._stock.model
