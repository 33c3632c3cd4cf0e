"""Keeps a process's shelf in step with the database, away from the requests."""

import threading
import time
from contextlib import suppress
from dataclasses import replace
from operator import is_

import structlog

from recommender.bandit.training import tuning
from recommender.errors import BrokenModel, Unavailable
from recommender.learning import lineages
from recommender.learning.lineages import Line
from recommender.runtime.clock import DAY
from recommender.serving.selector import Listing, Served
from recommender.serving.snapshot import LARGE, Shelf, Stock
from recommender.settings import Settings
from recommender.store import catalogue, counters, editorial, experiments, versions
from recommender.store.engine.database import Database, Session

POLL_SECONDS = 0.25
MOST_CHANGES = 20_000  # beyond that, as after the import of an archive, it is cheaper to read what is live

log = structlog.get_logger()


class Watcher:
    def __init__(self, database: Database, settings: Settings, line: Line, real_time: bool) -> None:
        """With `real_time` the shelf ages between calls too, so that the first after a lull finds it ready."""
        self._database, self._settings, self._real_time = database, settings, real_time
        self._stock = Stock(0, {}, Served.empty(line))
        self._shelf: Shelf | None = None
        self._stale, self._now, self._redactions = True, 0.0, 0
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

    def last_shelf(self, now: float) -> Shelf:
        """With this process's own changes, though its articles may have aged."""
        return self._shelf if self._shelf and not self._stale else self.shelf(now)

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
                        if self._real_time:
                            self._now = time.time()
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
                for stall in shelf.stalls:
                    stall.chooser.warm()
            self._shelf = shelf
        return self._shelf

    def _read(self) -> None:
        stock = self._stock
        with self._database.read() as session:
            if (revision := catalogue.revision(session)) != stock.revision:
                listings = self._listings(session, stock if revision > stock.revision else None)
                stock = replace(stock, revision=revision, listings=listings)
            if (change := editorial.latest(session)) != stock.editorial_change:
                stock = replace(stock, editorial_change=change, rules=editorial.rules(session, change))
            if (experiment := experiments.running(session)) != stock.experiment:
                stock = replace(
                    stock, experiment=experiment, arms=list(map(Served.empty, lineages.of_arms(experiment)))
                )
            before = [stock.site, *stock.arms]
            redactions = counters.get(session, counters.REDACTIONS)
            known = before if redactions == self._redactions else [one._replace(wanted=-1) for one in before]
            site, *arms = now = [_current(session, one) for one in known]  # an erasure changes versions in place
        self._redactions = redactions
        self._stock = stock if all(map(is_, before, now)) else replace(stock, site=site, arms=arms)

    def _listings(self, session: Session, known: Stock | None) -> dict[str, Listing]:
        changes = catalogue.since(session, known.revision, MOST_CHANGES) if known and known.revision else None
        listings = dict(known.listings) if known and changes is not None else {}
        if changes is None:
            changes = catalogue.listed(session, self._now - DAY, self._settings.max_article_age_days)
        for number, version in changes:
            if version.status == catalogue.LISTED:
                listings[version.article_id] = Listing.of(number, version, self._settings.max_article_age_days)
            else:
                listings.pop(version.article_id, None)
        # A day's margin, in case the clock steps back.
        return {name: listings[name] for name in sorted(listings) if listings[name].live_until > self._now - DAY}


def _current(session: Session, served: Served) -> Served:
    """With the line's active version or, if that is damaged, the last good one."""
    line = served.line
    if (wanted := versions.serving(session, line.name, line.policy.recipe_key())) == served.wanted:
        return served
    for version in [wanted, *versions.before(session, wanted)] if wanted else []:
        try:
            model = versions.load(session, version, line.policy.model_type)
        except BrokenModel as error:
            log.error("model version is unusable", model_version=version, reason=str(error))
            continue
        policy = tuning.applied(line.policy, line.options, versions.tuning_of(session, version, line.name))
        return Served(line, wanted, version, model, policy, versions.delays_of(session, version).windows())
    return served._replace(wanted=wanted)
