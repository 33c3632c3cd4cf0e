"""A fit from scratch, and its trial against the line of versions that it would replace."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from recommender.bandit.features.counts import Events
from recommender.bandit.models import debiasing
from recommender.bandit.models.base import Ageing, Model
from recommender.bandit.models.debiasing import Imputation
from recommender.bandit.policies.logistic import LogisticPolicy
from recommender.bandit.training import gate, learning_step
from recommender.bandit.training.forgetting import Calendar
from recommender.errors import BrokenModel
from recommender.learning.lineages import Lineage
from recommender.runtime.clock import DAY
from recommender.store import versions
from recommender.store.log.evidence import StoredLog
from recommender.store.versions import Provenance, Verdict

TRIAL_CLICKS = 2000  # the cutoff is the latest that leaves so many, or else the earliest
TRIAL_IMPRESSIONS = 200_000
SMALL_SHARE = 0.1  # of a long log: so much can be folded in afterwards, where more is fitted again
FROZEN_SECONDS = 2 * DAY


class Fitted(NamedTuple):
    model: Model
    impressions: int
    clicks: int
    verdict: Verdict | None = None


@dataclass(frozen=True)
class Refit:
    lineage: Lineage
    log: StoredLog
    calendar: Calendar
    seed: int

    def plain(self, which: np.ndarray | slice = slice(None), onto: Fitted | None = None) -> Fitted:
        log, (parent, impressions, clicks, _) = (
            replace(self.log, batches=self.log.batches[which]),
            onto or (None, 0, 0, None),
        )
        try:
            model, reading = learning_step.train(self.lineage.policy, parent, log, self.calendar, Ageing(), self.seed)
        except learning_step.Rescaled:
            return self.plain()
        return Fitted(model, impressions + reading.impressions, clicks + reading.clicks)

    def debiased(self, imputation: Imputation) -> Fitted:
        """It is tried on random slates as it is fitted. The gate would try it on the log whose bias it undoes."""
        policy = self.lineage.policy
        if not isinstance(policy, LogisticPolicy):
            return self.plain()._replace(verdict=Verdict(False, "not debiased, as the policy has no logistic model"))
        biased = learning_step.read(replace(self.log, uniform=False), policy.empty().space, self.calendar)
        uniform = learning_step.read(replace(self.log, uniform=True), biased.parts[0].space, self.calendar)
        if uniform.clicks < debiasing.FEWEST_CLICKS:
            reason = f"not debiased, as random slates have had under {debiasing.FEWEST_CLICKS} clicks"
            return self.plain()._replace(verdict=Verdict(False, reason))
        model = debiasing.debiased(biased.parts[0], uniform.parts[0], imputation, policy.crosses, self.seed)
        verdict = Verdict(False, f"debiased with omega {model.debiased.omega:g}") if model.debiased else None
        return Fitted(model, biased.impressions + uniform.impressions, biased.clicks + uniform.clicks, verdict)

    def gated(self, provenance: Provenance, now: float) -> Fitted:
        """Both sides know the log up to one cutoff, so a shift of tastes after it counts against neither."""
        if not (found := self._incumbent(provenance, now)):
            return self.plain()
        version, old, later = found
        trial, policy = replace(self.log, batches=self.log.batches[later]), self.lineage.policy
        pieces = trial.batches.pieces(TRIAL_IMPRESSIONS)  # the earliest are the fairest to both
        chunks = replace(trial, batches=trial.batches[: sum(map(len, pieces[-2:]))]).events(None, learning_step.CHUNK)
        events = [chunk.events for chunk in chunks]
        if sum(np.maximum(one.rewards, 0).sum() for one in events) < gate.FEWEST_CLICKS:
            return self.plain()
        new = self.plain(~later)
        reason = gate.worse(policy, new.model, old, Events.joined(events), self.log)
        size = self.log.batches.size
        folds = size > learning_step.SHORT_LOG and trial.batches.size <= SMALL_SHARE * size
        whole = self.plain(later, onto=new) if folds else self.plain()
        return whole._replace(verdict=Verdict(True, f"against version {version}, {reason}") if reason else None)

    def _incumbent(self, provenance: Provenance, now: float) -> tuple[int, Model, np.ndarray] | None:
        """A version, its model, and which batches came after it. None if there is nothing fair to compare with."""
        batches, chosen = self.log.batches, None
        with self.log.database.read() as session:
            past = versions.ancestry(session, self.lineage.name)
            if not past or (
                now - past[0].created_at > FROZEN_SECONDS and versions.rejection(session, self.lineage.name)
            ):
                return None
            rate = past[0].clicks / max(past[0].impressions, 1)
            for one in past:
                if (one.recipe, one.exclusions) != (provenance.recipe, provenance.exclusions):
                    break  # the operator has asked for a different model
                later = (batches.epochs > one.epoch) & (batches.seconds >= int(one.latest * DAY + 1e-3))
                enough = batches.sizes[later].sum() * rate
                if (
                    chosen
                    and batches.sizes[later].sum() > SMALL_SHARE * batches.size
                    and chosen[2] >= 5 * gate.FEWEST_CLICKS
                ):
                    break
                chosen = (one.id, later, enough) if one.clicks >= gate.FEWEST_CLICKS else chosen
                if enough >= (5 * gate.FEWEST_CLICKS if one.kind == "refit" else TRIAL_CLICKS):
                    break
            if not chosen or not chosen[1].any():
                return None
            try:
                return (
                    chosen[0],
                    versions.load(session, chosen[0], self.lineage.policy.model_type, settled=True),
                    chosen[1],
                )
            except BrokenModel:
                return None
