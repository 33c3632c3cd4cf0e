"""Refresh, refit and tuning of one line: from the database, through the policy, to a stored version."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from recommender.bandit.features.delays import Delays
from recommender.bandit.features.pool import Pool
from recommender.bandit.models import codec
from recommender.bandit.models.base import Model, Pace
from recommender.bandit.training import learning_step, tuning
from recommender.bandit.training.forgetting import Calendar, Forgetting
from recommender.bandit.training.tuning import Tuning
from recommender.errors import BrokenModel
from recommender.learning.lineages import Lineage
from recommender.learning.refit import Fitted, Refit
from recommender.learning.results import Learnt, Tuned
from recommender.runtime.clock import DAY
from recommender.runtime.workers import Threads, Workers
from recommender.settings import Settings
from recommender.store import counters, versions
from recommender.store.engine.database import Database, Session
from recommender.store.log import batches, evidence, exclusions
from recommender.store.log.batches import Batches, Span
from recommender.store.log.evidence import StoredLog
from recommender.store.versions import Payloads, Provenance, Verdict


class Start(NamedTuple):
    """Where a fit begins. Without a `parent` it is a refit."""

    provenance: Provenance
    parent: Model | None
    batches: Batches


class Learner:
    def __init__(self, database: Database, settings: Settings, workers: Workers, lineage: Lineage) -> None:
        self._workers = workers
        self._database, self._settings, self._lineage, self._policy = database, settings, lineage, lineage.policy

    def learn(self, now: float, refit: bool, alarm: str | None = None) -> Learnt:
        """`alarm` is noted on the version."""
        afresh = refit
        while True:  # if another job published first, start from its version
            try:
                if learnt := self._attempt(now, afresh, refit, alarm):
                    return learnt
            except learning_step.Rescaled:
                afresh = True

    def tune(self, now: float, seconds: float) -> Tuned:
        deadline, settings, lineage = time.monotonic() + 0.9 * seconds, self._settings, self._lineage
        if (hyperparameter := lineage.policy.hyperparameter()) is None:
            return Tuned(None, reason=f"{lineage.policy_name} has no option for how much it explores")
        if not tuning.free_hyperparameter(lineage.policy, lineage.options):
            return Tuned(None, reason=f"{hyperparameter.option} is fixed by policy_options")
        with self._database.read() as session:
            if not (newest := versions.newest(session, lineage.name)):
                return Tuned(None, reason=f"{lineage.name} has no model version yet")
            model, span = versions.load(session, newest[0], lineage.policy.model_type), Span(0, newest[1].epoch)
            sealed = batches.sealed(session, span)
        lag = settings.click_window_seconds + settings.refresh_seconds
        traffic = evidence.traffic(self._database, span, sealed, lag)
        log = StoredLog(self._database, sealed.without(lineage.rivals), Threads())
        rng = self._generator(span.until)
        tuned = tuning.tune(lineage.policy, model, log, traffic, rng, lambda: time.monotonic() > deadline)
        if isinstance(tuned, str):
            return Tuned(None, reason=tuned)
        with self._database.exclusive(versions.LOCK), self._database.write() as session:
            if not versions.newest(session, lineage.name):  # its experiment was stopped meanwhile
                return Tuned(None, reason=f"{lineage.name} no longer serves")
            version = versions.publish_tuning(session, lineage.name, self._options, tuned, now)
            versions.prune(session, lineage.name, settings.keep_versions, settings.keep_nightly_versions)
        return Tuned(version, tuned)

    def _attempt(self, now: float, afresh: bool, refit: bool, alarm: str | None) -> Learnt | None:
        started, settings, lineage = time.perf_counter(), self._settings, self._lineage
        with self._database.read() as session:
            redactions = counters.get(session, counters.REDACTIONS)
            previous, before = versions.newest(session, lineage.name) or (0, None)
            epoch, (days, latest) = batches.last_epoch(session), batches.days(session)
            if not (start := self._start(session, previous, before, afresh, epoch, latest)):
                return Learnt(None, "refresh")
            basis, parent = start.provenance, start.parent
            delays = basis.delays if settings.learn_click_delays else Delays()
            if settings.learn_click_delays and not parent:
                delays = evidence.click_delays(session, now, delays)
            unheeded = 0 if delays.shares else batches.after(session, epoch).without(lineage.rivals).size

        log = StoredLog(self._database, start.batches, self._workers if refit else Threads())  # no refresh needs Dask
        calendar = Calendar(days, latest, settings.half_life_days, basis.forgetting)
        ageing = calendar.advance(before.latest if before else latest)
        reader = ThreadPoolExecutor(1)  # while the settled events are fitted
        unsettled = reader.submit(
            lambda: list(evidence.unsettled(self._database, delays, now, epoch, lineage.rivals))
        ).result
        logged = basis.logged + start.batches.size
        pace = Pace(
            ageing.days * DAY + settings.click_window_seconds * bool(unheeded),
            logged - (before.logged if before else 0) + unheeded,
        )
        seed = int(self._generator(epoch, previous).integers(2**31))
        try:
            if settings.imputation and not parent and (refit or start.batches):
                fitted = Refit(lineage, log, calendar, seed).debiased(settings.imputation)
            elif refit:
                fitted = Refit(lineage, log, calendar, seed).gated(basis, now)
            else:
                model, reading = learning_step.train(self._policy, parent, log, calendar, ageing, seed)
                if not (any(map(len, reading.parts)) or unsettled()) and (parent or not previous):
                    return Learnt(None, "refresh")
                fitted = Fitted(model, reading.impressions, reading.clicks)
            settled = self._policy.paced(fitted.model, pace)
            served = (
                learning_step.with_unsettled(self._policy, settled, log, unsettled(), seed) if unsettled() else settled
            )
        except (np.linalg.LinAlgError, FloatingPointError) as error:
            raise BrokenModel(f"the fit failed: {error}") from error
        finally:
            reader.shutdown()

        payloads = Payloads(self._checked(served), codec.dump(settled) if unsettled() else None)
        provenance = basis._replace(
            delays=delays,
            forgetting=calendar.forgetting.seeing(self._policy.trend(fitted.model)),
            logged=logged,
            logged_at_refit=basis.logged_at_refit if parent else logged,
            impressions=basis.impressions + fitted.impressions,
            clicks=basis.clicks + fitted.clicks,
        )
        verdict, seconds = fitted.verdict or Verdict(False, alarm), time.perf_counter() - started
        with self._database.exclusive(versions.LOCK):
            with self._database.read() as session:
                overtaken = counters.get(session, counters.REDACTIONS) != redactions
            if overtaken:  # by an erasure. Fitting again instead might never end on a site that erases often.
                payloads, delays = versions.without_erased(self._database, payloads, delays)
                provenance = provenance._replace(delays=delays)
            with self._database.write() as session:
                version = versions.publish(session, provenance, payloads, self._options, now, seconds, verdict)
                versions.prune(session, lineage.name, settings.keep_versions, settings.keep_nightly_versions)
        return (
            None if version is None else Learnt(version, provenance.kind, fitted.impressions, fitted.clicks, *verdict)
        )

    def _start(
        self, session: Session, previous: int, before: Provenance | None, afresh: bool, epoch: int, latest: float
    ) -> Start | None:
        """None if there is nothing to do."""
        lineage, known = self._lineage, (before.delays, before.forgetting) if before else (Delays(), Forgetting())
        fresh = Provenance(
            lineage.name, "refit", lineage.policy.recipe_key(), epoch, exclusions.digest(session), latest, *known
        )
        if before and before.exclusions != fresh.exclusions:  # what looked like moving tastes may have been a bot
            fresh = fresh._replace(forgetting=Forgetting())
        elif before and not afresh and before.recipe == fresh.recipe:
            new = batches.sealed(session, Span(before.epoch, epoch)).without(lineage.rivals)
            if not new and not (before.delays.shares and batches.after(session, epoch)):
                return None
            if parent := self._parent(session, previous, before, new):
                return Start(before._replace(kind="refresh", parent=previous, epoch=epoch, latest=latest), parent, new)
        return Start(fresh, None, batches.sealed(session, Span(0, epoch)).without(lineage.rivals))

    def _parent(self, session: Session, version: int, before: Provenance, new: Batches) -> Model | None:
        """The model to build on, or None if a refit is better."""
        # An archived batch has merged several, of which that model may know some.
        if new.files.any() or learning_step.outgrown(before.logged, new.size, before.logged_at_refit):
            return None
        try:
            return versions.load(session, version, self._policy.model_type, settled=True)
        except BrokenModel:
            return None

    def _options(self, tuned: Tuning | None) -> str:
        """Those in force, as JSON."""
        return msgspec.json.encode(tuning.applied(self._policy, self._lineage.options, tuned)).decode()

    def _generator(self, *salt: int) -> np.random.Generator:
        return np.random.default_rng(None if self._settings.seed is None else [self._settings.seed, *salt])

    def _checked(self, model: Model) -> bytes:
        """The model as bytes, once it has scored some articles."""
        payload, ids = codec.dump(model), list(islice(model.space.article_numbers, 20)) or ["new"]
        pool = Pool(ids, [{}] * len(ids), np.ones(len(ids)), np.zeros(len(ids)))
        if not np.isfinite(self._policy.scorer(model, pool).click_rates(())).all():
            raise BrokenModel("the fit gives click rates that are not finite")
        return payload
