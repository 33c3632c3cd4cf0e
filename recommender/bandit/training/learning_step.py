"""The learning step takes a lineage of models from one state to the next.

The jobs, the simulator and the evaluator all call `step`. They differ only in their `History`, which reads the
database for the jobs and a list for the others. Times are days since 1970, with a fraction.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from recommender.bandit.features.counts import Counts, Events, Tally
from recommender.bandit.features.delays import Delays
from recommender.bandit.features.space import FeatureSpace
from recommender.bandit.features.swing import DAYS, IMPRESSIONS, Swing
from recommender.bandit.models import debiasing
from recommender.bandit.models.base import Ageing, Model, Pace
from recommender.bandit.models.plays import WINDOW_SLICES
from recommender.bandit.policies.base import Policy
from recommender.bandit.policies.logistic import LogisticPolicy
from recommender.bandit.training import gate
from recommender.bandit.training.forgetting import Calendar, Forgetting
from recommender.bandit.training.lookups import Lookups
from recommender.runtime.clock import DAY

CHUNK = 400_000  # impressions that are read at once
GROWTH = 0.5  # of the log since the last refit, after which a refresh refits if that is cheap
SHORT_LOG = 200_000  # impressions that are cheap to fit again


class Chunk(NamedTuple):
    """A chunk holds faded events, and how many impressions and clicks they were before fading."""

    events: Events
    impressions: int
    clicks: int

    @classmethod
    def of(cls, events: Events, weight: np.ndarray | float, odds: np.ndarray | float = 1.0) -> "Chunk":
        """Count some events, and weigh them as `Events.weighted` does."""
        return cls(events.weighted(weight, odds), int(events.impressions.sum()), int((events.rewards > 0).sum()))


class Log(Lookups, Protocol):
    """A log holds settled events, in batches that are in order of time."""

    def events(self, calendar: Calendar | None, chunk: int) -> Iterator[Chunk]:
        """Yield chunks of about `chunk` impressions, the latest first. A calendar fades them and removes the swing."""

    def sample(self, days: int, impressions: int) -> tuple[Events, np.ndarray]:
        """Return about so many impressions of the latest days at most, with each event's time."""

    def sizes(self) -> np.ndarray:
        """Return the (batches,) numbers of impressions."""

    def after(self, ancestor: gate.Ancestor) -> np.ndarray:
        """Return a (batches,) mask of those that were both shown and settled after a version's last event."""

    def only(self, which: np.ndarray) -> "Log":
        """Return the log of the batches in a (batches,) mask."""

    def earliest(self, impressions: int) -> "Log":
        """Return the log of the first batches: at least about that many impressions, and at most twice as many."""

    def of_slates(self, uniform: bool) -> "Log":
        """Return the log of the random slates alone, or of the others alone."""


class Unsettled(NamedTuple):
    """This is the traffic whose click window is still open."""

    delays: Delays = Delays()  # by which `events` are weighted
    # A call, so that they can be read while the settled ones are fitted. Each part comes with its events' times.
    events: Callable[[], Sequence[tuple[Events, np.ndarray]]] = list
    uncounted: Pace = Pace()  # what must wait until it settles, as no delays are known


class History(Protocol):
    """A history is all that a step may read. The step asks only for the parts that it needs."""

    latest: float  # the time of the last settled impression
    complete: bool  # if not, the log has let go of old events, and a refit is the last resort

    def calendar(self, forgetting: Forgetting, swing: Swing) -> Calendar:
        """Return the calendar of the days that had traffic."""

    def log(self, whole: bool) -> Log:
        """Return all the settled events, or only those that the state has not learnt from."""

    def unsettled(self, refit: bool) -> Unsettled:
        """Return the traffic that has not settled. A refit learns the click delays anew."""

    def ancestors(self) -> Sequence[gate.Ancestor]:
        """Return the kept versions that a refit may be tried against, the latest first."""

    def model_of(self, version: int) -> Model | None:
        """Return an ancestor's settled model, or None if it cannot be read."""


class LearningState(NamedTuple):
    """One step hands this to the next. Apart from the model, the fields are stored under the same names."""

    model: Model | None = None  # of the settled events; without it the next step is a refit
    latest: float | None = None  # the time of the last settled impression; None before the first step
    delays: Delays = Delays()
    forgetting: Forgetting = Forgetting()
    swing: Swing = Swing()  # which the model's evidence is without, so only a refit changes it
    logged: int = 0  # settled impressions, faded and excluded ones too
    logged_at_refit: int = 0
    impressions: int = 0  # learnt from since the last refit began
    clicks: int = 0


class Fitted(NamedTuple):
    """A fit gives a model, the impressions and clicks that it read, and any verdict on it."""

    model: Model
    impressions: int
    clicks: int
    empty: bool = False  # it found no events
    rejected: bool = False  # by the gate, so the caller must go on from the old state
    reason: str | None = None


class StepResult(NamedTuple):
    """A step gives the next state, and says how it was made."""

    state: LearningState
    kind: str  # refit or refresh
    fitted: Fitted
    with_unsettled: Model | None  # if there are unsettled events, this is served in place of the state's model


class Rescaled(Exception):
    """The first rewards below 0 have come. They need another scale, and so a refit."""


def step(
    policy: Policy,
    state: LearningState,
    history: History,
    seed: int,
    nightly: bool = False,
    imputation: debiasing.Imputation | None = None,
) -> StepResult | None:
    """Learn what is new in a history, and return the next state, or None if there was nothing to learn.

    The step refreshes the state's model where it can, and otherwise refits. A `nightly` step always refits, and the
    gate tries its model. With an `imputation` every refit is debiased instead.
    """

    def advance(parent: Model | None) -> StepResult | None:
        log, unsettled = history.log(whole=not parent), history.unsettled(refit=not parent)
        swing = state.swing if parent else Swing.of(*log.sample(DAYS, IMPRESSIONS))
        calendar, sizes = history.calendar(state.forgetting, swing), log.sizes()
        ageing = calendar.advance(history.latest if state.latest is None else state.latest)
        fitter = _Fitter(policy, log, calendar, seed)
        if imputation and not parent and (nightly or len(sizes)):
            fitted = fitter.debiased(imputation)
        elif nightly and not parent:
            fitted = fitter.gated(history)
        else:
            fitted = train(policy, parent, log, calendar, ageing, seed)
            # A lineage moves past events that are all excluded, so that it does not read them again at each step.
            if fitted.empty and not unsettled.events() and (state.latest is None or (parent and not sizes.any())):
                return None

        base = state if parent else LearningState()
        logged, (seconds, impressions) = base.logged + int(sizes.sum()), unsettled.uncounted
        model = policy.paced(fitted.model, Pace(ageing.days * DAY + seconds, logged - state.logged + impressions))
        following = LearningState(
            model=model,
            latest=history.latest,
            delays=unsettled.delays,
            forgetting=calendar.forgetting.seeing(policy.trend(fitted.model)),
            swing=swing,
            logged=logged,
            logged_at_refit=state.logged_at_refit if parent else logged,
            impressions=base.impressions + fitted.impressions,
            clicks=base.clicks + fitted.clicks,
        )
        pending = [events.weighted(1.0, swing.odds(times)) for events, times in unsettled.events()]
        served = _with_unsettled(policy, model, log, pending, seed)
        return StepResult(following, "refresh" if parent else "refit", fitted, served)

    if state.model and not (history.complete and (nightly or _outgrown(state, history.log(whole=False)))):
        with suppress(Rescaled):
            return advance(state.model)
    return advance(None)


def train(policy: Policy, model: Model | None, log: Log, calendar: Calendar, ageing: Ageing, seed: int) -> Fitted:
    """Refresh `model` with the events of a log or, without a model, refit on them."""
    parts, impressions, clicks = _read(log, (model or policy.empty()).space, calendar, policy.memory())
    if model and any(counts.clipped for counts in parts):
        raise Rescaled
    ageing = Ageing() if policy.memory() else ageing
    for counts in parts:
        model = policy.refresh(model, counts, ageing, seed) if model else policy.refit(counts, seed)
    assert model
    return Fitted(model, impressions, clicks, empty=not any(map(len, parts)))


@dataclass(frozen=True)
class _Fitter:
    """This fits a whole log from scratch, in one of three ways."""

    policy: Policy
    log: Log
    calendar: Calendar
    seed: int

    def plain(self, log: Log | None = None, parent: Model | None = None) -> Fitted:
        """Fit the whole log, or a part of it, without a trial."""
        return train(self.policy, parent, log or self.log, self.calendar, Ageing(), self.seed)

    def debiased(self, imputation: debiasing.Imputation) -> Fitted:
        """Fit a model that is tried on the random slates. The gate would try it on the log whose bias it undoes."""
        if not isinstance(policy := self.policy, LogisticPolicy):
            return self.plain()._replace(reason="not debiased, as the policy has no logistic model")
        [biased], shown, clicks = _read(self.log.of_slates(uniform=False), policy.empty().space, self.calendar)
        [uniform], random_shown, random_clicks = _read(self.log.of_slates(uniform=True), biased.space, self.calendar)
        if random_clicks < debiasing.FEWEST_CLICKS:
            reason = f"not debiased, as random slates have had under {debiasing.FEWEST_CLICKS} clicks"
            return self.plain()._replace(reason=reason)
        model = debiasing.debiased(biased, uniform, imputation, policy.crosses, self.seed)
        note = f"debiased with omega {model.debiased.omega:g}" if model.debiased else None
        return Fitted(model, shown + random_shown, clicks + random_clicks, reason=note)

    def gated(self, history: History) -> Fitted:
        """Fit the log, and reject the result if it is clearly worse than an earlier version.

        Both sides know the log up to one cutoff, so a shift of tastes after it counts against neither.
        """
        log, sizes = self.log, self.log.sizes()
        incumbent = gate.incumbent(history.ancestors(), sizes, log.after)
        if not incumbent or not (later := log.after(incumbent)).any():
            return self.plain()
        trial = log.only(later).earliest(gate.TRIAL_IMPRESSIONS)  # the earliest are the fairest to both
        events = [chunk.events for chunk in trial.events(None, CHUNK)]
        clicks = sum(np.maximum(one.rewards, 0).sum() for one in events)
        if clicks < gate.FEWEST_CLICKS or not (old := history.model_of(incumbent.version)):
            return self.plain()
        new = self.plain(log.only(~later))
        reason = gate.worse(self.policy, new.model, old, incumbent.clicks, Events.joined(events), log)
        whole = self._completed(new, later, sizes)
        return whole._replace(rejected=bool(reason), reason=reason and f"against version {incumbent.version}, {reason}")

    def _completed(self, earlier: Fitted, later: np.ndarray, sizes: np.ndarray) -> Fitted:
        """Fold the later batches into a fit of the others, if they are a small part of a long log, or else refit."""
        if sizes.sum() > SHORT_LOG and sizes[later].sum() <= gate.SMALL_SHARE * sizes.sum():
            with suppress(Rescaled):
                rest = self.plain(self.log.only(later), earlier.model)
                return Fitted(rest.model, earlier.impressions + rest.impressions, earlier.clicks + rest.clicks)
        return self.plain()


def _outgrown(state: LearningState, new: Log) -> bool:
    """Say whether a refresh should refit instead, since only a refit learns prior variances and quantile cuts.

    It should when the log has grown by half and a refit is cheap: the log is short, or the growth is all new.
    """
    total = state.logged + (added := int(new.sizes().sum()))
    return total > (1 + GROWTH) * state.logged_at_refit and (total < SHORT_LOG or added > GROWTH * state.logged)


def _read(
    log: Log, space: FeatureSpace, calendar: Calendar, memory: int | None = None
) -> tuple[list[Counts], int, int]:
    """Return a log's faded counts, and how many impressions and clicks went into them.

    The counts come in one part, which leaves out the oldest events if there is no room for all. With a `memory`, only
    that many of the latest impressions are read, without fading, and they come in several parts, the oldest first.
    """
    space, parts, impressions, clicks = space.copy(), list[Counts](), 0, 0
    tally = Tally(space, log.profiles, log.articles)
    for chunk in log.events(None, min(CHUNK, memory // WINDOW_SLICES + 1)) if memory else log.events(calendar, CHUNK):
        impressions, clicks = impressions + chunk.impressions, clicks + chunk.clicks
        tally.add(chunk.events)
        if tally.full:
            break
        if memory:
            parts.insert(0, tally.counts())
            tally = Tally(space, log.profiles, log.articles)
            if impressions >= memory:
                break
    return parts or [tally.counts()], impressions, clicks


def _with_unsettled(policy: Policy, model: Model, log: Log, unsettled: Sequence[Events], seed: int) -> Model | None:
    """Return a model that also knows the unsettled events, if any. The next step starts from the settled one."""
    if not unsettled:
        return None
    tally = Tally(model.space.copy(), log.profiles, log.articles)
    for events in unsettled:
        tally.add(events)
    return policy.refresh(model, tally.counts(), Ageing(), seed)
