"""Off-policy evaluation goes through the stored log: it scores a period, learns from it, and goes on to the next."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from recommender.bandit.features.counts import Events
from recommender.bandit.models.base import Model
from recommender.bandit.policies import make_policy
from recommender.bandit.policies.base import Policy
from recommender.evaluation import reading
from recommender.evaluation.breakdown import Breakdown
from recommender.evaluation.eligibility import Imported, LoggedEligibility
from recommender.evaluation.estimators import Estimates, Sums
from recommender.evaluation.goals import Goal
from recommender.evaluation.past_readers import PastReaders
from recommender.evaluation.remedy import Remedy, remedy
from recommender.evaluation.scoring import COLUMNS, Models, Rows, Scoring
from recommender.evaluation.trainers import Evidence, RememberedLookups, ReplayTrainer, Trainers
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


class Scores(NamedTuple):
    """This holds one piece's sums, and the events that replay kept."""

    without_propensity: int
    judged: int = 0
    sums: Mapping[str | None, Sums] = {}
    kept: Events | None = None
    sampled: bool = False


Scored = tuple[int, int, Scores]  # a piece's period, its number of impressions, and its scores


@dataclass(frozen=True)
class Task:
    """A task holds all that a worker needs, apart from a piece of the log."""

    lookups: StoredLookups
    policy: Policy
    uniform_share: float
    goal: Goal
    since: float
    until: float
    imported: Imported
    situations: float  # for each impression
    past_readers: PastReaders
    breakdown: Breakdown | None = None

    def read(self, piece: Batches) -> Rows:
        """Read a piece's impressions, in an order that does not depend on where they are stored."""
        columns, outcomes = reading.in_halves(self.lookups.database, piece, ["chosen", *COLUMNS], self.goal.names)
        packed = np.full(len(columns["history"]), None)
        if columns["history"].any():
            packed[:] = list(map(rows.histories(self.lookups.database, piece).get, columns["history"].tolist()))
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

    def evidence(self, logged: Rows, learns: bool) -> Evidence:
        """Return what some rows have to teach, which is nothing unless a later period `learns` from them."""
        events = logged[slice(None if learns else 0)].events().summed()
        outcomes = logged.outcome_evidence() if learns and self.goal.names else None
        return Evidence(events, outcomes, logged.shown_at[-1], len(logged), bool(self._usable(logged).any()))

    def scores(self, logged: Rows, models: Models, replayed: Model) -> Scores:
        """Score those of some rows that count."""
        judged = logged if (usable := self._usable(logged)).all() else logged[usable]
        without_propensity = int((logged.shown_at >= self.since).sum()) - len(judged)
        if not len(judged):
            return Scores(without_propensity)
        with self.lookups.database.read() as session:
            eligibility = LoggedEligibility(session, judged, self.imported)
        if not len(judged := eligibility.rows):
            return Scores(without_propensity)
        profiles = self.lookups.profiles(np.unique(judged.profile).tolist())
        segments = self.breakdown.segments(judged, profiles, eligibility.pool) if self.breakdown else None
        budget, rng = int(self.situations * len(judged)) + 1, np.random.default_rng(len(judged))
        personal = judged.history.any() or judged.signals.any()
        readership = self.past_readers.readership(eligibility.pool, judged.shown_at) if personal else None
        target = self.policy, self.uniform_share, self.goal, models, replayed
        scoring = Scoring(*target, judged, eligibility, profiles, segments, budget, rng, readership)
        return Scores(without_propensity, len(judged), *scoring.run())

    def run(
        self, models: Models, replayed: Model, learns: bool, piece: Batches | Rows
    ) -> tuple[Evidence, Scores] | None:
        """Do all of a piece's work in one place. Return None if it has no impressions."""
        logged = self.read(piece) if isinstance(piece, Batches) else piece
        return (self.evidence(logged, learns), self.scores(logged, models, replayed)) if len(logged) else None

    def _usable(self, logged: Rows) -> np.ndarray:
        return (logged.shown_at >= self.since) & (logged.propensity > 0)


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
    (since, until, now), policy, lookups = times, make_policy(name, options), RememberedLookups(database)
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
    breakdown = _breakdown(by, StoredLookups(database), pieces[-1]) if by and pieces else None
    past_readers = PastReaders(database, until)
    task = Task(lookups, policy, share, goal, since, until, imported, situations, past_readers, breakdown)
    run, cut = _Run(task, settings.half_life_days), _periods(task, warm, pieces, periods, not workers.remote)

    sums: dict[str | None, Sums] = defaultdict(Sums.empty)
    done, judged, unusable, sampled, total = 0, 0, 0, False, size + sum(piece.size for piece in warm)
    scored_periods = set()
    for period, impressions, result in run.on_a_cluster(cut, workers) if workers.remote else run.on_one_machine(cut):
        for label, part in result.sums.items():
            sums[label] += part
            scored_periods.add(period)
        done, judged, unusable = done + impressions, judged + result.judged, unusable + result.without_propensity
        sampled |= result.sampled
        if breakdown:
            breakdown.check(len(sums) - 1)
        progress(min(done, total), total)

    overall, segments = _estimates(sums, judged, unusable)
    return Evaluation(
        **vars(overall), policy=name, policy_options=options, outcome=outcome, periods=len(scored_periods),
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


class _Run:
    """This takes the pieces in order, and scores each by models that have learnt from the earlier periods alone."""

    def __init__(self, task: Task, half_life: float) -> None:
        self._task, database = task, task.lookups.database
        self._trainers = Trainers(task.policy, task.goal, RememberedLookups(database), half_life)
        self._replay = ReplayTrainer(task.policy, StoredLookups(database), half_life)

    def on_one_machine(self, periods: Iterable[Period]) -> Iterator[Scored]:
        """Score in a second thread. This one learns ahead meanwhile, since only replay's model depends on scores."""

        def learn() -> Iterator[tuple[int, Rows, Models, Evidence]]:
            for period, (pieces, last) in enumerate(periods):
                models = self._trainers.models()
                for logged in filter(len, cast(Iterable[Rows], pieces)):
                    evidence = self._task.evidence(logged, not last)
                    yield period, logged, models, evidence
                    self._trainers.add(period, evidence)

        def score(turn: tuple[int, Rows, Models, Evidence]) -> Scored:
            period, logged, models, evidence = turn
            scores = self._task.scores(logged, models, self._replay.model(period))
            self._replay.add(period, evidence, scores.kept)
            return period, evidence.impressions, scores

        return Threads(1).map(score, learn())

    def on_a_cluster(self, periods: Iterable[Period], workers: Workers) -> Iterator[Scored]:
        """Have the workers read and score a period's pieces, and then learn from what they return."""
        for period, (pieces, last) in enumerate(periods):
            work = partial(self._task.run, self._trainers.models(), self._replay.model(period), not last)
            for evidence, scores in filter(None, workers.map(work, pieces)):
                yield period, evidence.impressions, scores
                self._trainers.add(period, evidence)
                self._replay.add(period, evidence, scores.kept)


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
