"""Refresh, refit and tuning: from the database, through the policy, to a stored version."""

import time
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from recommender.errors import BrokenModel, NotFound
from recommender.features.delays import Delays
from recommender.features.pool import Pool
from recommender.models import codec
from recommender.models.base import Model
from recommender.policies import make_policy, training, tuning
from recommender.policies.base import Policy
from recommender.policies.forgetting import Calendar, Forgetting
from recommender.policies.tuning import Tuning
from recommender.settings import Settings
from recommender.store import evidence, exclusions, versions
from recommender.store.database import Database, Session
from recommender.store.evidence import Span, StoredLog
from recommender.store.versions import Lineage, ModelVersion, Payloads


@dataclass(frozen=True)
class Learnt:
    """`version` is None if there was nothing new. `impressions` and `clicks` are those that it read."""

    version: int | None
    kind: str
    impressions: int = 0
    clicks: int = 0

    def __str__(self) -> str:
        if self.version is None:
            return "nothing new has settled"
        return f"{self.kind} on {self.impressions:,} impressions and {self.clicks:,} clicks made version {self.version}"


@dataclass(frozen=True)
class Tuned:
    """`version` and `tuning` are None if nothing was tuned, and `reason` then says why."""

    version: int | None
    tuning: Tuning | None = None
    reason: str | None = None

    def __str__(self) -> str:
        if self.tuning is None:
            return f"nothing was tuned: {self.reason}"
        option, value, replicas = self.tuning.option, self.tuning.value, self.tuning.replicas
        return (
            f"{option} = {value:g} earned most on {replicas:,} simulated sites, and is set from version {self.version}"
        )


class Learner:
    def __init__(self, database: Database, settings: Settings, policy: Policy) -> None:
        self._database, self._settings, self._policy = database, settings, policy

    def learn(self, now: float, refit: bool) -> Learnt:
        while (learnt := self._attempt(now, refit)) is None:
            pass  # another job published first, so start from its version
        return learnt

    def tune(self, now: float, seconds: float) -> Tuned:
        deadline, settings, knob = time.monotonic() + 0.9 * seconds, self._settings, self._policy.knob()
        if knob is None:
            return Tuned(None, reason=f"{settings.policy} has no option for how much it explores")
        if settings.policy_options.get(knob.option) is not None:
            return Tuned(None, reason=f"{knob.option} is fixed by policy_options")
        with self._database.read() as session:
            if not (newest := versions.newest(session, settings.policy)):
                return Tuned(None, reason=f"{settings.policy} has no model version yet")
            model, span = versions.load(session, newest[0], self._policy.model_type), Span(0, newest[1].epoch)
            traffic = evidence.traffic(session, span, settings.click_window_seconds + settings.refresh_seconds)
            rng = self._generator(span.until)
            tuned = tuning.tune(
                self._policy, model, StoredLog(self._database, span), traffic, rng, lambda: time.monotonic() > deadline
            )
        if isinstance(tuned, str):
            return Tuned(None, reason=tuned)
        with self._database.write() as session:
            version = versions.publish_tuning(session, settings.policy, self._options, tuned, now)
            versions.prune(session, settings.policy, settings.keep_versions, settings.keep_nightly_versions)
        return Tuned(version, tuned)

    def describe(self, version: int | None) -> tuple[ModelVersion, dict[str, Any]]:
        name = self._settings.policy
        with self._database.read() as session:
            if version is None and not (version := versions.serving(session, name, self._policy.recipe_key())):
                raise NotFound(f"{name} has no model version yet")
            stored = versions.get(session, version)
            model: Model = versions.load(session, stored.version, make_policy(stored.policy).model_type)
            windows = versions.delays_of(session, stored.version).windows()
        return stored, model.space.summary() | model.summary() | {"click_delay_95": windows}

    def _attempt(self, now: float, refit: bool) -> Learnt | None:
        started, settings, policy = time.perf_counter(), self._settings, self._policy
        with self._database.read() as session:
            previous, before = versions.newest(session, settings.policy) or (None, None)
        epoch = evidence.seal(self._database, now)

        with self._database.read() as session:
            days, latest = evidence.days(session)
            known = (before.delays, before.forgetting) if before else (Delays(), Forgetting())
            basis = Lineage(
                settings.policy, "refit", policy.recipe_key(), epoch, exclusions.digest(session), latest, *known
            )
            parent, span = None, Span(0, epoch)
            if before and before.exclusions != basis.exclusions:  # what looked like moving tastes may have been a bot
                basis = basis._replace(forgetting=Forgetting())
            elif previous and before and not refit and before.recipe == basis.recipe:
                if before.epoch >= epoch and not (before.delays.shares and evidence.any_young(session)):
                    return Learnt(None, "refresh")
                if parent := self._parent(session, previous, before, epoch):
                    basis, span = (
                        before._replace(kind="refresh", parent=previous, epoch=epoch, latest=latest),
                        Span(before.epoch, epoch),
                    )
            logged = basis.logged + evidence.size(session, span)
            delays = basis.delays if settings.learn_click_delays else Delays()
            if settings.learn_click_delays and not parent:
                delays = evidence.click_delays(session, now, delays)

        log, calendar = (
            StoredLog(self._database, span),
            Calendar(days, latest, settings.half_life_days, basis.forgetting),
        )
        ageing = calendar.advance(before.latest if before else latest)
        reading = training.read(log, (parent or policy.empty()).space, calendar, policy.memory())
        young, settled_news = evidence.young(self._database, delays, now, epoch), any(map(len, reading.parts))
        if not (refit or settled_news or young) and (parent or not previous):
            return Learnt(None, "refresh")

        seed = int(self._generator(epoch, previous or 0).integers(2**31))
        try:
            model = training.train(policy, parent, reading, ageing, seed)
            served = training.with_young(policy, model, log, young, seed) if young else model
        except (np.linalg.LinAlgError, FloatingPointError) as error:
            raise BrokenModel(f"the fit failed: {error}") from error
        payloads = Payloads(self._checked(served), codec.dump(model) if young else None)
        lineage = basis._replace(
            delays=delays,
            forgetting=calendar.forgetting.seeing(policy.trend(model)),
            logged=logged,
            logged_at_refit=basis.logged_at_refit if parent else logged,
            impressions=basis.impressions + reading.impressions,
            clicks=basis.clicks + reading.clicks,
        )
        with self._database.write() as session:
            version = versions.publish(session, lineage, payloads, self._options, now, time.perf_counter() - started)
            versions.prune(session, settings.policy, settings.keep_versions, settings.keep_nightly_versions)
        return None if version is None else Learnt(version, lineage.kind, reading.impressions, reading.clicks)

    def _options(self, tuned: Tuning | None) -> str:
        """Those in force, as JSON."""
        return msgspec.json.encode(tuning.applied(self._policy, self._settings.policy_options, tuned)).decode()

    def _generator(self, *salt: int) -> np.random.Generator:
        return np.random.default_rng(None if self._settings.seed is None else [self._settings.seed, *salt])

    def _parent(self, session: Session, version: int, before: Lineage, epoch: int) -> Model | None:
        """The model to build on, or None if a refit is better."""
        if training.outgrown(before.logged, evidence.size(session, Span(before.epoch, epoch)), before.logged_at_refit):
            return None
        try:
            return versions.load(session, version, self._policy.model_type, settled=True)
        except BrokenModel:
            return None

    def _checked(self, model: Model) -> bytes:
        """The model as bytes, once it has scored some articles."""
        payload, ids = codec.dump(model), list(islice(model.space.article_numbers, 20)) or ["new"]
        pool = Pool(ids, [{}] * len(ids), np.ones(len(ids)), np.zeros(len(ids)))
        if not np.isfinite(self._policy.scorer(model, pool).click_rates(())).all():
            raise BrokenModel("the fit gives click rates that are not finite")
        return payload
