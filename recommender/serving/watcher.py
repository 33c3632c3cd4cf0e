"""Keeps a process's snapshot in step with the database, away from the requests."""

import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import is_

import structlog

from recommender.bandit.training import tuning
from recommender.errors import BrokenModel, Unavailable
from recommender.learning import lineages
from recommender.learning.lineages import Lineage
from recommender.runtime.clock import DAY
from recommender.serving.selector import LiveArticle, ServedModel
from recommender.serving.snapshot import LARGE, SiteState, Snapshot
from recommender.settings import Settings
from recommender.store import catalogue, counters, descriptions, editorial, experiments, variants, versions
from recommender.store.engine.database import Database, Session

POLL_SECONDS = 0.25
MOST_CHANGES = 20_000  # beyond that, as after the import of an archive, it is cheaper to read what is live
# These counters rise when versions have changed in place, so that the served ones must be read again.
REREAD_AFTER = counters.REDACTIONS, counters.DAMAGE

log = structlog.get_logger()


class Watcher:
    """Polls the database in a thread, and builds each new snapshot on the side.

    With `real_time` the snapshot ages between calls too, so that the first call after a lull finds it ready.
    """

    def __init__(self, database: Database, settings: Settings, lineage: Lineage, real_time: bool) -> None:
        self._database, self._settings, self._real_time = database, settings, real_time
        self._state = SiteState(0, {}, ServedModel.empty(lineage))
        self._snapshot: Snapshot | None = None
        self._stale, self._now = True, 0.0
        self._rereads = [0] * len(REREAD_AFTER)
        self._found_damage = False  # and has yet to tell the other processes
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._poll, name="recommender-watcher", daemon=True)

    def snapshot(self, now: float) -> Snapshot:
        """Return the snapshot for a time. The caller waits only if there is none that will do."""
        self._now, snapshot = now, self._snapshot
        if snapshot and not self._stale and (snapshot.within_grace(now) or snapshot.is_current(now)):
            return snapshot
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
            return self._rebuild(now)

    def last_snapshot(self, now: float) -> Snapshot:
        """Return a snapshot that has this process's own changes, though its articles may have aged."""
        return self._snapshot if self._snapshot and not self._stale else self.snapshot(now)

    def latest(self, now: float) -> Snapshot:
        """Return a snapshot that has every process's changes, without waiting for the next poll."""
        self.snapshot(now)
        with self._lock:
            self._read()
            return self._rebuild(now)

    def changed(self) -> None:
        """Note that this process has changed the catalogue or the model, so that its next call sees that."""
        if self._snapshot and len(self._snapshot.pool) > LARGE:  # the caller waits for it, and requests do not
            with self._lock, suppress(Unavailable):
                self._read()
                self._rebuild(self._now)
                return
        self._stale = True

    def close(self) -> None:
        """Stop polling."""
        self._closed.set()
        if self._thread.ident:
            self._thread.join()
        with suppress(Unavailable):
            self._tell_of_damage()

    def _poll(self) -> None:
        failing = False
        while not self._closed.wait(POLL_SECONDS):
            try:
                with self._lock:
                    if not self._stale:
                        self._read()
                        if self._real_time:
                            self._now = time.time()
                        self._rebuild(self._now)
                self._tell_of_damage()
                failing = False
            except Exception as error:
                if not failing:
                    log.error("could not look for changes", exc_info=error)
                failing = True

    def _tell_of_damage(self) -> None:
        """Have all processes read their versions again, or those that had loaded the damaged one would differ."""
        if self._found_damage:
            with self._database.write() as session:
                counters.add(session, counters.DAMAGE)
            self._found_damage = False

    def _rebuild(self, now: float) -> Snapshot:
        if not self._snapshot or self._snapshot.state is not self._state or not self._snapshot.is_current(now):
            snapshot = Snapshot(self._state, self._settings, now, self._snapshot)
            # No request is waiting for a large snapshot, so there is time to warm it.
            if self._snapshot and len(snapshot.pool) > LARGE and self._snapshot.within_grace(now):
                snapshot.warm()
            if self._snapshot and any(one.matcher for one in self._snapshot.selectors):
                for selector in snapshot.selectors:
                    selector.prepare_matcher(partial(descriptions.describe_from, self._database))
            self._snapshot = snapshot
        return self._snapshot

    def _read(self) -> None:
        state = self._state
        with self._database.read() as session:
            if (revision := catalogue.revision(session)) != state.revision:
                articles = self._articles(session, state if revision > state.revision else None)
                state = replace(state, revision=revision, articles=articles)
            if (change := editorial.latest(session)) != state.editorial_change:
                state = replace(state, editorial_change=change, rules=editorial.rules(session, change))
            if (tested := counters.get(session, variants.REVISION)) != state.tests_revision:
                state = replace(state, tests_revision=tested, tests=variants.shares(session))
            if (experiment := experiments.running(session)) != state.experiment:
                arms = list(map(ServedModel.empty, lineages.serving_arms(experiment, state.site.lineage)))
                state = replace(state, experiment=experiment, arms=arms)
            before = [state.site, *state.arms]
            rereads = [counters.get(session, name) for name in REREAD_AFTER]
            known = before if rereads == self._rereads else [one._replace(wanted=-1) for one in before]
            site, *arms = now = [_current(session, one) for one in known]
        if any(new.damaged and new.wanted != old.wanted for old, new in zip(before, now, strict=True)):
            self._found_damage = True
        self._rereads = rereads
        self._state = state if all(map(is_, before, now)) else replace(state, site=site, arms=arms)

    def _articles(self, session: Session, known: SiteState | None) -> dict[str, LiveArticle]:
        changes = catalogue.since(session, known.revision, MOST_CHANGES) if known and known.revision else None
        articles = dict(known.articles) if known and changes is not None else {}
        if changes is None:
            changes = catalogue.listed(session, self._now - DAY, self._settings.max_article_age_days)
        for number, version in changes:
            if version.status == catalogue.LISTED:
                articles[version.article_id] = LiveArticle.of(number, version, self._settings.max_article_age_days)
            else:
                articles.pop(version.article_id, None)
        # A day's margin, in case the clock steps back.
        return {name: articles[name] for name in sorted(articles) if articles[name].live_until > self._now - DAY}


def _current(session: Session, served: ServedModel) -> ServedModel:
    """Return a lineage with its active version or, if that is damaged, the last good one."""
    lineage = served.lineage
    if (wanted := versions.serving(session, lineage.name, lineage.policy.recipe_key())) == served.wanted:
        return served
    for version in [wanted, *versions.before(session, wanted)] if wanted else []:
        try:
            model, readership, outcomes = versions.load_to_serve(session, version, lineage.policy.model_type)
            learnt = versions.provenance_of(session, version)
        except BrokenModel as error:
            log.error("model version is unusable", model_version=version, reason=str(error))
            continue
        policy = tuning.applied(lineage.policy, lineage.options, versions.tuning_of(session, version, lineage.name))
        windows, swing, damaged = learnt.delays.windows(), learnt.swing, version != wanted
        return ServedModel(lineage, wanted, version, model, policy, windows, readership, swing, outcomes, damaged)
    return served._replace(wanted=wanted, damaged=bool(wanted))
