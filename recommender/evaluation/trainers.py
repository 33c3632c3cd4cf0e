"""These trainers learn an evaluation's models from the log, a period at a time."""

from dataclasses import dataclass, field
from typing import NamedTuple, cast

from recommender.bandit.features.attributes import Attributes
from recommender.bandit.features.counts import Events
from recommender.bandit.features.swing import Swing
from recommender.bandit.models.base import Model
from recommender.bandit.models.logistic import Logistic
from recommender.bandit.outcomes.model import OutcomeModel
from recommender.bandit.outcomes.sums import Impressions, OutcomeSums, Rises
from recommender.bandit.policies import make_policy
from recommender.bandit.policies.base import Policy
from recommender.bandit.training import learning_step
from recommender.bandit.training.forgetting import Forgetting
from recommender.bandit.training.in_memory import InMemoryTrainer
from recommender.evaluation.goals import Goal
from recommender.evaluation.scoring import Models
from recommender.runtime.clock import DAY
from recommender.store.log.evidence import StoredLookups

LARGEST_STEP = 3_000_000  # impressions that are learnt from at once; a longer period takes several steps
REMEMBERED_PROFILES = 50_000


class Evidence(NamedTuple):
    """This is what one piece of the log has to teach."""

    events: Events
    outcomes: tuple[Impressions, list[Rises]] | None  # if the goal has any
    last: float  # the time of its last impression
    impressions: int
    is_judged: bool  # whether it has impressions to score


@dataclass(frozen=True)
class RememberedLookups(StoredLookups):
    """These lookups keep the first profiles that they read, since each period asks for much the same ones."""

    known: dict[int, Attributes] = field(default_factory=dict)

    def profiles(self, ids: list[int]) -> list[Attributes]:
        new = [one for one in ids if one not in self.known]
        found = dict(zip(new, super().profiles(new), strict=True))
        self.known.update((one, found[one]) for one in new[: REMEMBERED_PROFILES - len(self.known)])
        return [found[one] if one in found else self.known[one] for one in ids]


class _PeriodTrainer:
    """This holds a period's events for one click model, and learns from them when told to, or when they are many."""

    def __init__(self, policy: Policy, lookups: StoredLookups, half_life: float) -> None:
        self.trainer = InMemoryTrainer(policy, lookups, learning_step.SHORT_LOG, half_life)
        self._events: list[Events] = []
        self._judged_periods: set[int] = set()  # their number is the seed of the next step
        self._impressions, self._last = 0, 0.0

    def add(self, period: int, piece: Evidence, events: Events | None) -> None:
        """Hold all or some of a piece's events for the next step."""
        if piece.is_judged:
            self._judged_periods.add(period)
        if events and len(events.profile):
            self._events.append(events)
        self._impressions, self._last = self._impressions + piece.impressions, piece.last
        if self._impressions >= LARGEST_STEP:
            self.learn()

    def learn(self) -> None:
        """Take one learning step on the events that are held, if there are any."""
        held, self._events, self._impressions = self._events, [], 0
        if held:
            self.trainer.learn(Events.joined(held), self._last / DAY, len(self._judged_periods))


class ReplayTrainer:
    """This trains the policy's model on the events that replay keeps."""

    def __init__(self, policy: Policy, lookups: StoredLookups, half_life: float) -> None:
        self._held, self._heeds_clicks = _PeriodTrainer(policy, lookups, half_life), policy.heeds_clicks
        self._period, self._model = 0, self._held.trainer.model

    def add(self, period: int, piece: Evidence, kept: Events | None) -> None:
        """Hold the kept events of a piece, unless no period is left to learn from it."""
        if self._heeds_clicks and len(piece.events.profile):
            self._held.add(period, piece, kept)

    def model(self, period: int) -> Model:
        """Return the model that knows the periods before this one. They must be asked for in order."""
        if period > self._period:
            self._held.learn()
            self._period, self._model = period, self._held.trainer.model
        return self._model


class Trainers:
    """These train the models that learn from the whole log. Those that `models` has given out stay as they were."""

    def __init__(self, policy: Policy, goal: Goal, lookups: StoredLookups, half_life: float) -> None:
        judge = make_policy("point_estimate")
        policies = [judge] if policy.recipe() == judge.recipe() else [judge, policy]
        self._trainers = [_PeriodTrainer(one, lookups, half_life) for one in policies]
        self._outcomes, self._sums = OutcomeModel(dict(goal.objective)), OutcomeSums.empty(goal.names)
        self._lookups, self._has_news = lookups, False

    def add(self, period: int, piece: Evidence) -> None:
        """Hold a piece's evidence for the next step."""
        if piece.outcomes:
            self._sums, self._has_news = self._sums.sampling(piece.outcomes[1]).recapped().added(*piece.outcomes), True
        for one in self._trainers:
            one.add(period, piece, piece.events)

    def models(self) -> Models:
        """Learn from all that is held, and return the models."""
        for one in self._trainers:
            one.learn()
        judge, target = self._trainers[0].trainer, self._trainers[-1].trainer
        if self._has_news:
            fading, self._has_news = judge.calendar(Forgetting(), Swing()).weight, False
            self._outcomes = OutcomeModel.fitted(self._outcomes.objective, self._sums, self._lookups.articles, fading)
        return Models(target.model, cast(Logistic, judge.model), self._outcomes)
