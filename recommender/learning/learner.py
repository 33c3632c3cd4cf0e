"""The jobs of one lineage read the database, take the learning step or tune, and publish a model version."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from recommender.bandit.features.delays import Delays
from recommender.bandit.features.pool import Pool
from recommender.bandit.models import codec
from recommender.bandit.models.base import Model
from recommender.bandit.outcomes.model import OutcomeModel
from recommender.bandit.readers.readership import Readership
from recommender.bandit.training import tuning
from recommender.bandit.training.learning_step import StepResult, step
from recommender.errors import BrokenModel
from recommender.learning.history import BatchLog, StoredHistory
from recommender.learning.lineages import Lineage
from recommender.learning.outcome_models import NextOutcomeModel
from recommender.learning.readerships import NextReadership
from recommender.learning.results import Learnt, Tuned
from recommender.runtime.workers import Threads, Workers
from recommender.settings import Settings
from recommender.store import counters, outcome_sums, versions
from recommender.store.engine.database import Database
from recommender.store.erasure import from_versions
from recommender.store.erasure.from_versions import Stored
from recommender.store.log import batches, evidence
from recommender.store.log.batches import Span
from recommender.store.outcome_sums import StoredSums
from recommender.store.versions import Payloads, Verdict


class _Companions(NamedTuple):
    """This is what is learnt and stored beside a click model."""

    readership: Readership | None
    outcome_model: OutcomeModel | None
    sums: StoredSums | None


class Learner:
    """A learner refreshes, refits and tunes one lineage."""

    def __init__(self, database: Database, settings: Settings, workers: Workers, lineage: Lineage) -> None:
        self._database, self._settings, self._workers, self._lineage = database, settings, workers, lineage

    def learn(self, now: float, refit: bool, alarm: str | None = None) -> Learnt:
        """Take one learning step, and publish its model as a version, on which `alarm` is noted."""
        workers = self._workers if refit else Threads()  # no refresh needs Dask
        while True:  # if another job published first, start again from its version
            started = time.perf_counter()
            with ThreadPoolExecutor(2) as beside:
                history = StoredHistory(self._database, self._settings, self._lineage, workers, beside, now)
                known = 0 if refit or history.exclusions_changed else history.previous
                readership = NextReadership(self._database, self._settings, known)
                ahead = beside.submit(readership.learn_if_small, now) if refit else None
                result = self._step(history, refit)
            outcomes = NextOutcomeModel(self._database, self._settings, self._lineage, history)
            if not (result or readership.has_new_views() or outcomes.is_due()):
                return Learnt(None, "refresh")
            if not (result or known):
                return self.learn(now, True, alarm)
            companions = _Companions((ahead and ahead.result()) or readership.learn(now), *outcomes.learn(refit))
            if not result:  # No impression has settled, but page views or outcomes have come.
                return Learnt(self._publish(history, None, companions, Verdict(), now, started), "refresh")
            verdict = Verdict(result.fitted.rejected, result.fitted.reason or alarm)
            if version := self._publish(history, result, companions, verdict, now, started):
                return Learnt(version, result.kind, result.fitted.impressions, result.fitted.clicks, *verdict)

    def tune(self, now: float, seconds: float) -> Tuned:
        """Choose how much to explore within a budget of time, and publish the choice as a version."""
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
        lag = tuning.click_wait(newest[1].delays, settings.click_window_seconds) + settings.refresh_seconds
        traffic = replace(evidence.traffic(self._database, span, sealed, lag), uniform_share=settings.uniform_share)
        log = BatchLog(self._database, sealed.without(lineage.rivals), Threads())
        rng = self._generator(span.until)
        tuned = tuning.tune(lineage.policy, model, log, traffic, rng, lambda: time.monotonic() > deadline)
        if isinstance(tuned, str):
            return Tuned(None, reason=tuned)
        with self._database.exclusive(versions.LOCK), self._database.write() as session:
            if not versions.newest(session, lineage.name):  # its experiment was stopped meanwhile
                return Tuned(None, reason=f"{lineage.name} no longer serves")
            version = versions.republish(session, lineage.name, self._options, now, tuned)
            versions.prune(session, lineage.name, settings.keep_versions, settings.keep_nightly_versions)
        return Tuned(version, tuned)

    def _step(self, history: StoredHistory, refit: bool) -> StepResult | None:
        if not (state := history.state(refit)):
            return None
        seed = int(self._generator(history.epoch, history.previous).integers(2**31))
        try:
            return step(self._lineage.policy, state, history, seed, refit, self._settings.imputation)
        except (np.linalg.LinAlgError, FloatingPointError) as error:
            raise BrokenModel(f"the fit failed: {error}") from error

    def _publish(
        self,
        history: StoredHistory,
        result: StepResult | None,
        companions: _Companions,
        verdict: Verdict,
        now: float,
        started: float,
    ) -> int | None:
        """Store a step's models as a version, and return its number, or None if its parent is no longer the newest.

        Without a step's result the version has the newest one's click model, and None means that there is none.
        """
        served, settled = (result.with_unsettled, result.state.model) if result else (None, None)
        clicks = self._checked(served or settled) if settled else None, _dumped(served and settled)
        with_terms: Stored = [*clicks, _dumped(companions.outcome_model)]
        delays, name, settings = result.state.delays if result else Delays(), self._lineage.name, self._settings
        readership = _dumped(companions.readership)
        draws = _dumped(settled and self._lineage.policy.prepared_draws(served or settled))
        seconds = time.perf_counter() - started
        with self._database.exclusive(versions.LOCK):
            with self._database.read() as session:
                overtaken = counters.get(session, counters.REDACTIONS) != history.redactions
            if overtaken:  # by an erasure. Fitting again instead might never end on a site that erases often.
                with_terms, delays = from_versions.without_erased(self._database, with_terms, delays)
            payloads, version = Payloads(with_terms[0], with_terms[1], readership, with_terms[2], draws), None
            with self._database.write() as session:
                if result:
                    provenance = history.provenance(result)._replace(delays=delays)
                    version = versions.publish(session, provenance, payloads, self._options, now, seconds, verdict)
                elif versions.newest(session, name):  # or its experiment was stopped meanwhile
                    version = versions.republish(session, name, self._options, now, payloads, seconds)
                if version:
                    outcome_sums.store(session, name, companions.sums)
                if overtaken:
                    outcome_sums.delete_inline(session)
                versions.prune(session, name, settings.keep_versions, settings.keep_nightly_versions)
        return version

    def _options(self, tuned: tuning.Tuning | None) -> str:
        """Return the policy's options that are in force, as JSON."""
        return msgspec.json.encode(tuning.applied(self._lineage.policy, self._lineage.options, tuned)).decode()

    def _generator(self, *salt: int) -> np.random.Generator:
        return np.random.default_rng(None if self._settings.seed is None else [self._settings.seed, *salt])

    def _checked(self, model: Model) -> bytes:
        """Return the model as bytes, once it has given finite click rates for some articles."""
        payload, ids = codec.dump(model), list(islice(model.space.article_numbers, 20)) or ["new"]
        pool = Pool(ids, [{}] * len(ids), np.ones(len(ids)), np.zeros(len(ids)))
        if not np.isfinite(self._lineage.policy.scorer(model, pool).click_rates(())).all():
            raise BrokenModel("the fit gives click rates that are not finite")
        return payload


def _dumped(model: object) -> bytes | None:
    return None if model is None else codec.dump(model)
