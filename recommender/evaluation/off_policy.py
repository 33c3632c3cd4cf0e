"""Off-policy evaluation goes through the stored log: it scores a period, learns from it, and goes on to the next."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from recommender.bandit.features.counts import Events
from recommender.bandit.features.swing import Swing
from recommender.bandit.models.logistic import Logistic
from recommender.bandit.outcomes.model import OutcomeModel
from recommender.bandit.outcomes.sums import Impressions, OutcomeSums, Rises
from recommender.bandit.policies import make_policy
from recommender.bandit.policies.base import Policy
from recommender.bandit.training import learning_step
from recommender.bandit.training.forgetting import Forgetting
from recommender.bandit.training.in_memory import InMemoryTrainer
from recommender.evaluation.breakdown import Breakdown
from recommender.evaluation.eligibility import Imported, LoggedEligibility
from recommender.evaluation.estimators import Estimates, Sums
from recommender.evaluation.goals import Goal
from recommender.evaluation.past_readers import PastReaders
from recommender.evaluation.remedy import Remedy, remedy
from recommender.evaluation.scoring import COLUMNS, Models, Rows, Scoring
from recommender.runtime.clock import DAY
from recommender.runtime.workers import Threads, Workers
from recommender.settings import Settings
from recommender.store import experiments
from recommender.store.engine.database import Database
from recommender.store.experiments import EDITORS, Arm
from recommender.store.log import batches, named_outcomes, rows
from recommender.store.log.batches import Batches
from recommender.store.log.evidence import StoredLookups

PIECE = 1_000_000  # impressions in memory at once
WARM_PIECES = 4  # of those before the evaluated time, which are only learnt from
LARGEST_STEP = 3_000_000  # impressions that are learnt from at once; a longer period takes several steps
PERIOD_WORK = 8_000_000  # by default, periods times impressions
FEWEST_PERIODS, MOST_PERIODS = 4, 32
SITUATIONS = 100_000  # in all, and at least one for each 200 impressions

Period = tuple[Iterable[Batches | Rows], bool]  # its pieces, and whether it is the last


@dataclass(frozen=True)
class Evaluation(Estimates):
    """An evaluation estimates a policy's clicks, or another outcome, for each impression, overall and by segment."""

    policy: str
    policy_options: Mapping[str, Any]
    outcome: str
    periods: int
    without_propensity: int
    sampled: bool
    by: str | None
    segments: dict[str, Estimates]
    remedy: Remedy | None  # if the verdict is "cannot tell"


class PieceResult(NamedTuple):
    """This holds one piece's sums, and the events to learn from afterwards."""

    sums: dict[str | None, Sums]
    events: Events
    kept: Events | None  # by replay
    outcomes: tuple[Impressions, list[Rises]] | None  # if the goal has any
    last: float
    impressions: int
    judged: int
    without_propensity: int
    sampled: bool


@dataclass(frozen=True)
class Task:
    """A task holds all that a worker needs, apart from a piece of the log."""

    database: Database
    policy: Policy
    uniform_share: float
    goal: Goal
    since: float
    until: float
    imported: Imported
    situations: float  # for each impression
    past_readers: PastReaders
    breakdown: Breakdown | None = None
    models: Models | None = None
    learns: bool = True

    def read(self, piece: Batches) -> Rows:
        """Read a piece's impressions, in an order that does not depend on where they are stored."""
        named = [named_outcomes.COLUMN + name for name in self.goal.names]
        columns = rows.impressions(self.database, piece, ["chosen", *COLUMNS, *named])
        outcomes = np.array(list(map(columns.pop, named))).reshape(len(named), len(columns["history"])).T
        packed = np.full(len(columns["history"]), None)
        if columns["history"].any():
            packed[:] = list(map(rows.histories(self.database, piece).get, columns["history"].tolist()))
        ours, logged = columns.pop("chosen"), Rows(**columns, packed_history=packed, outcomes=outcomes)
        # The caller chose these for certain, as in apprentice mode, so they say nothing of any other choice.
        certain = (ours == 0) & (logged.article_version < 0) & (logged.propensity == 1)
        logged = replace(logged, propensity=logged.propensity * ~certain)
        slot = logged.position + 7 * logged.article_version + logged.profile + 64 * (logged.reward > 0)
        key = np.round(logged.shown_at * 1000).astype(np.int64) << 20 | (logged.reader & 2**13 - 1) << 7 | slot & 127
        order = np.argsort(key)
        same = np.flatnonzero(np.diff(key[order]) == 0)
        tied = order[places := np.union1d(same, same + 1)]
        order[places] = tied[
            np.lexsort((*outcomes[tied].T, *(getattr(logged, name)[tied] for name in COLUMNS), key[tied]))
        ]
        return logged[order[logged.shown_at[order] < self.until]]

    def __call__(self, piece: Batches | Rows) -> PieceResult | None:
        """Score a piece, or return None if it has no impressions."""
        logged = self.read(piece) if isinstance(piece, Batches) else piece
        if not len(logged):
            return None
        wanted = logged.shown_at >= self.since
        judged = logged if (usable := wanted & (logged.propensity > 0)).all() else logged[usable]
        without_propensity = int(wanted.sum()) - len(judged)
        count, sums, kept, sampled = self._score(judged)
        events = logged[slice(None if self.learns else 0)].events().summed()
        outcomes = logged.outcome_evidence() if self.learns and self.goal.names else None
        sizes = len(logged), count, without_propensity
        return PieceResult(sums, events, kept, outcomes, logged.shown_at[-1], *sizes, sampled)

    def _score(self, judged: Rows) -> tuple[int, dict[str | None, Sums], Events | None, bool]:
        """Return how many of the rows were scored, and then the results of `Scoring.run`."""
        if not (len(judged) and self.models):
            return 0, {}, None, False
        with self.database.read() as session:
            eligibility = LoggedEligibility(session, judged, self.imported)
        if not len(judged := eligibility.rows):
            return 0, {}, None, False
        profiles = StoredLookups(self.database).profiles(np.unique(judged.profile).tolist())
        segments = self.breakdown.segments(judged, profiles, eligibility.pool) if self.breakdown else None
        budget, rng = int(self.situations * len(judged)) + 1, np.random.default_rng(len(judged))
        personal = judged.history.any() or judged.signals.any()
        readership = self.past_readers.readership(eligibility.pool, judged.shown_at) if personal else None
        target = self.policy, self.uniform_share, self.goal, self.models
        return len(judged), *Scoring(*target, judged, eligibility, profiles, segments, budget, rng, readership).run()


class Trainers:
    """These train the three click models and the outcome model. Those that `models` has given out stay as they were."""

    def __init__(self, policy: Policy, goal: Goal, lookups: StoredLookups, half_life: float) -> None:
        trainer = partial(InMemoryTrainer, lookups=lookups, keeps=learning_step.SHORT_LOG, half_life=half_life)
        self._judge, self._replayed = trainer(make_policy("point_estimate")), trainer(policy)
        self._target = self._judge if policy.recipe() == self._judge.policy.recipe() else trainer(policy)
        self._outcomes, self._sums = OutcomeModel(dict(goal.objective)), OutcomeSums.empty(goal.names)
        self._lookups = lookups
        self._waiting: list[PieceResult] = []
        self.scored_periods: set[int] = set()  # their number is the seed of the next step

    def models(self) -> Models:
        """Return the models as they are now."""
        return Models(self._target.model, cast(Logistic, self._judge.model), self._replayed.model, self._outcomes)

    def add(self, result: PieceResult) -> None:
        """Hold a piece's events for the next step, and take it now if they are many."""
        if result.outcomes:
            self._sums = self._sums.sampling(result.outcomes[1]).recapped().added(*result.outcomes)
        self._waiting.append(result._replace(outcomes=None))
        if sum(one.impressions for one in self._waiting) >= LARGEST_STEP:
            self.learn()

    def learn(self) -> None:
        """Take one learning step for each model, on the events that are held."""
        if not self._waiting:
            return
        time, events = self._waiting[-1].last / DAY, Events.joined([one.events for one in self._waiting])
        kept, self._waiting = [one.kept for one in self._waiting if one.kept and len(one.kept.profile)], []
        for trainer in dict.fromkeys((self._judge, self._target)):
            trainer.learn(events, time, len(self.scored_periods))
        if kept and self._replayed.policy.heeds_clicks:
            self._replayed.learn(Events.joined(kept), time, len(self.scored_periods))
        if self._sums.names:
            fading = self._judge.calendar(Forgetting(), Swing()).weight
            self._outcomes = OutcomeModel.fitted(self._outcomes.objective, self._sums, self._lookups.articles, fading)


def evaluate(
    database: Database,
    settings: Settings,
    workers: Workers,
    name: str,
    options: Mapping[str, Any],
    times: tuple[float, float, float],
    outcome: str,
    by: str | None,
    periods: int | None,
    progress: Callable[[int, int], None],
) -> Evaluation:
    """Estimate how the named policy would have done on the settled log. `times` are since, until and now."""
    (since, until, now), policy, lookups = times, make_policy(name, options), StoredLookups(database)
    with database.read() as session:
        goal = Goal.of(outcome, settings.objective, named_outcomes.names(session))
        arms = [arm for one in experiments.every(session) for arm in one.arms if arm.policy != name]
        settled = batches.settled(session, now, until).without([arm.id for arm in arms if _is_fixed(arm)])
    inside = settled.minutes >= since // 60
    pieces, size = settled[inside].pieces(PIECE)[::-1], settled[inside].size
    warm = settled[~inside].pieces(PIECE)[:WARM_PIECES][::-1] if pieces else []
    periods = periods or int(np.clip(PERIOD_WORK // max(size, 1), FEWEST_PERIODS, MOST_PERIODS))

    share, situations = settings.uniform_share if policy.heeds_clicks else 0, max(SITUATIONS / max(size, 1), 0.005)
    imported = _imported(database, workers, pieces, since, until)
    breakdown = _breakdown(by, lookups, pieces[-1]) if by and pieces else None
    past_readers = PastReaders(database, until)
    task = Task(database, policy, share, goal, since, until, imported, situations, past_readers, breakdown)
    trainers = Trainers(policy, goal, lookups, settings.half_life_days)

    sums: dict[str | None, Sums] = defaultdict(Sums.empty)
    done, judged, unusable, sampled, total = 0, 0, 0, False, size + sum(piece.size for piece in warm)
    for result in _score_and_learn(task, trainers, workers, _periods(task, warm, pieces, periods, not workers.remote)):
        for label, part in result.sums.items():
            sums[label] += part
        done, judged, unusable = done + result.impressions, judged + result.judged, unusable + result.without_propensity
        sampled |= result.sampled
        if breakdown:
            breakdown.check(len(sums) - 1)
        progress(min(done, total), total)

    overall, segments = _estimates(sums, judged, unusable)
    return Evaluation(
        **vars(overall), policy=name, policy_options=options, outcome=outcome, periods=len(trainers.scored_periods),
        without_propensity=unusable, sampled=sampled, by=breakdown.name if breakdown else by, segments=segments,
        remedy=remedy(database, settings, name, options, goal, now) if overall.verdict == "cannot tell" else None,
    )  # fmt: skip


def _estimates(sums: dict[str | None, Sums], judged: int, unusable: int) -> tuple[Estimates, dict[str, Estimates]]:
    """Return the overall estimates, and those of each segment, the largest first."""
    overall = replace(sums[None].estimates(), impressions=judged)  # a sample only estimates their number
    if unusable and not judged:
        reason = f"none of the {unusable:,} settled impressions has a logged propensity"
        overall = replace(overall, reasons=dict.fromkeys(overall.reasons, reason))
    segments = [(label, part.estimates()) for label, part in sums.items() if label is not None]
    return overall, dict(sorted(segments, key=lambda item: (-item[1].impressions, item[0])))


def _score_and_learn(
    task: Task, trainers: Trainers, workers: Workers, periods: Iterable[Period]
) -> Iterator[PieceResult]:
    """Yield each piece's result, by models that have learnt from the earlier periods alone."""
    # Scoring holds the GIL, so on one machine it has this thread, and another reads ahead.
    run: Callable[..., Iterator[PieceResult | None]] = workers.map if workers.remote else map
    for index, (pieces, last) in enumerate(periods):
        for result in filter(None, run(replace(task, models=trainers.models(), learns=not last), pieces)):
            if result.sums:
                trainers.scored_periods.add(index)
            yield result
            if not last:
                trainers.add(result)
        trainers.learn()


def _imported(database: Database, workers: Workers, pieces: list[Batches], since: float, until: float) -> Imported:
    """Return the articles of the imported impressions between two times."""
    numbers = [np.zeros(0, int), *workers.map(partial(rows.imported_versions, database, since, until), pieces)]
    with database.read() as session:
        return Imported.of(session, np.unique(np.concatenate(numbers)).tolist())


def _is_fixed(arm: Arm) -> bool:
    """Say whether an arm has no random slates, as a control has none, and so must be left out.

    Readers are split at random, so the other arms stand for all without it.
    """
    if arm.policy == EDITORS:
        return True
    policy = make_policy(arm.policy, arm.options)
    return not (policy.heeds_clicks or policy.always_uniform)


def _breakdown(by: str, lookups: StoredLookups, piece: Batches) -> Breakdown:
    """Find an attribute among the profiles and articles of one piece."""
    logged = rows.impressions(lookups.database, piece, ("profile", "article_version"))
    profiles, versions = (np.unique(one)[:20_000].tolist() for one in logged.values())
    return Breakdown.of(by, lookups.profiles(profiles), [attributes for _, attributes in lookups.articles(versions)])


def _periods(task: Task, warm: list[Batches], pieces: list[Batches], count: int, ahead: bool) -> Iterator[Period]:
    """Yield the periods in order. Without history the first few are short, to start the models.

    With `ahead` all pieces are read here, and otherwise only those that have to be split.
    """
    split = pieces if count > len(pieces) else pieces[: not warm]
    read = Threads(1).map(task.read, warm + pieces if ahead else split)
    if warm:
        yield islice(read, len(warm)) if ahead else warm, False
    for index, logged in enumerate(islice(read, len(split))):
        cuts = np.linspace(0, len(logged), max(round(count / len(pieces)), 1) + 1)
        early = cuts[1] / 4.0 ** np.arange(1, 8) if not (warm or index) else cuts[:0]
        # A request's slots have one time and one reader, and stay together.
        changes = np.diff(logged.shown_at, prepend=-1) + np.abs(np.diff(logged.reader & 2**13 - 1, prepend=0))
        starts = np.append(np.flatnonzero(changes), len(logged))
        edges = np.unique(starts[np.searchsorted(starts, np.append(cuts, early[early >= 20]))]).tolist()
        for start, end in pairwise(edges):
            yield [logged[start:end]], end == len(logged) and index == len(pieces) - 1
    rest = pieces[len(split) :]
    step = -(-len(rest) // count) or 1
    for start in range(0, len(rest), step):
        yield islice(read, step) if ahead else rest[start : start + step], start + step >= len(rest)
