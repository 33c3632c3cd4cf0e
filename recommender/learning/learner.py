"""Refresh and refit."""

import copy
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from recommender.errors import BrokenModel, NotFound
from recommender.features.counts import Counts, Tally
from recommender.features.pool import Pool
from recommender.features.space import FeatureSpace
from recommender.models import codec
from recommender.models.base import Model
from recommender.policies import make_policy
from recommender.policies.base import Ageing, Policy
from recommender.policies.chooser import Chooser
from recommender.settings import Settings
from recommender.store import catalogue, evidence, exclusions, versions
from recommender.store.database import Database, Session
from recommender.store.evidence import Span
from recommender.store.versions import Lineage, ModelVersion

FADED = 1e-3  # a day whose evidence weighs less is not read
# Prior variances and quantile cuts are only learnt by a refit. So a refresh refits when the log has grown by half,
# as long as that is cheap: the log is short, or most of the growth is in this very refresh.
GROWTH = 0.5
SHORT_LOG = 200_000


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


class Calendar:
    """Evidence ages by the later days that had traffic, so neither an old log nor a pause fades it."""

    def __init__(self, days: np.ndarray, half_life: float) -> None:
        self._days, self._half_life = days, half_life
        self.last_day = int(days[-1]) if len(days) else 0
        alive = days[self.weight(days) >= FADED]
        self.first_day = int(alive[0]) if len(alive) else 0

    def days_after(self, day: np.ndarray | int) -> np.ndarray:
        return len(self._days) - np.searchsorted(self._days, day, side="right")

    def weight(self, day: np.ndarray | int) -> np.ndarray:
        return 0.5 ** (self.days_after(day) / self._half_life)


class Learner:
    def __init__(self, database: Database, settings: Settings, policy: Policy) -> None:
        self._database, self._settings, self._policy = database, settings, policy

    def learn(self, now: float, refit: bool) -> Learnt:
        while (learnt := self._attempt(now, refit)) is None:
            pass  # another job published first, so start from its version
        return learnt

    def describe(self, version: int | None) -> tuple[ModelVersion, dict[str, Any]]:
        with self._database.read() as session:
            if version is None and not (
                version := versions.serving(session, self._settings.policy, self._policy.recipe_key())
            ):
                raise NotFound(f"{self._settings.policy} has no model version yet")
            stored = versions.get(session, version)
            model: Model = versions.load(session, version, make_policy(stored.policy).model_type)
        return stored, model.space.summary() | model.summary()

    def _attempt(self, now: float, refit: bool) -> Learnt | None:
        started, settings, policy = time.perf_counter(), self._settings, self._policy
        with self._database.read() as session:
            newest = None if refit else versions.newest(session, settings.policy)
        epoch = evidence.seal(self._database, now)
        seed = int(np.random.default_rng(None if settings.seed is None else [settings.seed, epoch]).integers(2**31))

        with self._database.read() as session:
            calendar = Calendar(evidence.days(session), settings.half_life_days)
            basis = Lineage(
                settings.policy, "refit", policy.recipe_key(), None, epoch, exclusions.digest(session),
                calendar.last_day, logged=0, logged_at_refit=0, impressions=0, clicks=0,
            )  # fmt: skip
            parent = None
            if newest and (newest[1].recipe, newest[1].exclusions) == (basis.recipe, basis.exclusions):
                if newest[1].epoch >= epoch:
                    return Learnt(None, "refresh")
                parent = self._parent(session, *newest, epoch)

            if newest and parent:
                before = newest[1]
                span = Span(before.epoch, epoch)
                counts, read = _count(session, copy.deepcopy(parent.space), span, calendar)
                ageing = Ageing(int(calendar.days_after(before.last_day)), float(calendar.weight(before.last_day)))
                lineage = basis._replace(
                    kind="refresh",
                    parent=newest[0],
                    logged=before.logged + evidence.size(session, span),
                    logged_at_refit=before.logged_at_refit,
                    impressions=before.impressions,
                    clicks=before.clicks,
                )
                fit = partial(policy.refresh, parent, counts, ageing, seed)
            else:
                counts, read = _count(session, FeatureSpace(), Span(0, epoch), calendar)
                logged = evidence.size(session, Span(0, epoch))
                lineage = basis._replace(logged=logged, logged_at_refit=logged)
                fit = partial(policy.refit, counts, seed)
        if not len(counts) and not refit and (parent or not newest):
            return Learnt(None, "refresh")

        payload = self._checked(fit)
        impressions, clicks = read
        lineage = lineage._replace(impressions=lineage.impressions + impressions, clicks=lineage.clicks + clicks)
        options = msgspec.json.encode(policy).decode()
        with self._database.write() as session:
            version = versions.publish(session, lineage, payload, options, now, time.perf_counter() - started)
            versions.prune(session, settings.policy, settings.keep_versions, settings.keep_nightly_versions)
        return None if version is None else Learnt(version, lineage.kind, impressions, clicks)

    def _parent(self, session: Session, version: int, before: Lineage, epoch: int) -> Model | None:
        """The model to build on, or None if a refit is better."""
        new = evidence.size(session, Span(before.epoch, epoch))
        grown = before.logged + new > (1 + GROWTH) * before.logged_at_refit
        if grown and (before.logged + new < SHORT_LOG or new > GROWTH * before.logged):
            return None
        try:
            return versions.load(session, version, self._policy.model_type)
        except BrokenModel:
            return None

    def _checked(self, fit: partial[Model]) -> bytes:
        """The fitted model as bytes, once a copy read back from them has filled a slate."""
        try:
            payload = codec.dump(fit())
            model: Model = codec.load(payload, self._policy.model_type)
            ids = list(islice(model.space.article_numbers, 20)) or ["new"]
            chooser = Chooser(self._policy, model, Pool(ids, [{}] * len(ids), np.ones(len(ids)), np.zeros(len(ids))), 0)
            if not np.isfinite(chooser.everything.ranker.scores(())).all():
                raise BrokenModel("the fit gives scores that are not finite")
        except (np.linalg.LinAlgError, FloatingPointError) as error:
            raise BrokenModel(f"the fit failed: {error}") from error
        return payload


def _count(session: Session, space: FeatureSpace, span: Span, calendar: Calendar) -> tuple[Counts, tuple[int, int]]:
    """The faded counts, and how many impressions and clicks went into them."""
    impressions = clicks = 0
    tally = Tally(space, partial(evidence.profiles, session), partial(catalogue.describe, session))
    for events, day in evidence.events(session, span, calendar.first_day):
        weight = calendar.weight(day)
        impressions, clicks = impressions + int(events.impressions.sum()), clicks + int((events.rewards > 0).sum())
        tally.add(replace(events, impressions=events.impressions * weight, rewards=events.rewards * weight))
    return tally.counts(), (impressions, clicks)
