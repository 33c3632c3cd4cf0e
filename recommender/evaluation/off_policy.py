"""Off-policy evaluation over the stored log: score a period, learn from it, and go on to the next."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple, cast

import numpy as np

from recommender.bandit.features.counts import Events
from recommender.bandit.models.logistic import Logistic
from recommender.bandit.policies import make_policy
from recommender.bandit.policies.base import Policy
from recommender.bandit.training import learning_step
from recommender.bandit.training.in_memory import InMemoryTrainer
from recommender.evaluation.breakdown import Breakdown
from recommender.evaluation.eligibility import Imported, LoggedOffers
from recommender.evaluation.estimators import Estimates, Sums
from recommender.evaluation.scoring import Models, Rows, Scoring
from recommender.runtime.clock import DAY
from recommender.runtime.workers import Threads, Workers
from recommender.settings import Settings
from recommender.store import experiments
from recommender.store.engine.database import Database
from recommender.store.experiments import Arm
from recommender.store.log import batches, rows
from recommender.store.log.batches import Batches
from recommender.store.log.evidence import StoredLookups

PIECE = 1_000_000  # impressions in memory at once
WARM_PIECES = 4  # of those before the evaluated time, which are only learnt from
LESSON = 3_000_000  # impressions that are learnt from at once; a longer period is several lessons
PERIOD_WORK = 8_000_000  # by default, periods times impressions
FEWEST_PERIODS, MOST_PERIODS = 4, 32
SITUATIONS = 100_000  # in all, and at least one for each 200 impressions


@dataclass(frozen=True)
class Evaluation(Estimates):
    """Values are clicks, or rewards, for each impression."""

    policy: str
    policy_options: Mapping[str, Any]
    periods: int
    without_propensity: int
    sampled: bool
    by: str | None
    segments: dict[str, Estimates]


class PieceResult(NamedTuple):
    sums: dict[str | None, Sums]
    events: Events
    kept: Events | None  # by replay
    last: float
    impressions: int
    judged: int
    without_propensity: int
    sampled: bool


@dataclass(frozen=True)
class Task:
    """All that a worker needs, apart from a piece of the log."""

    database: Database
    policy: Policy
    uniform_share: float
    since: float
    until: float
    imported: Imported
    situations: float  # for each impression
    breakdown: Breakdown | None = None
    models: Models | None = None
    learns: bool = True

    def read(self, piece: Batches) -> Rows:
        """In an order that does not depend on where they are stored."""
        columns = rows.impressions(self.database, piece, ["chosen", *(one.name for one in fields(Rows))])
        ours, found = columns.pop("chosen"), Rows(**columns)
        # The caller chose these for certain, as in apprentice mode, so they say nothing of any other choice.
        found = replace(
            found, propensity=found.propensity * ~((ours == 0) & (found.article_version < 0) & (found.propensity == 1))
        )
        slot = found.position + 7 * found.article_version + found.profile + 64 * (found.reward > 0)
        key = np.round(found.shown_at * 1000).astype(np.int64) << 20 | (found.reader & 2**13 - 1) << 7 | slot & 127
        order = np.argsort(key)
        same = np.flatnonzero(np.diff(key[order]) == 0)
        tied = order[places := np.union1d(same, same + 1)]
        order[places] = tied[np.lexsort((*vars(found[tied]).values(), key[tied]))]
        return found[order[found.shown_at[order] < self.until]]

    def __call__(self, piece: Batches | Rows) -> PieceResult | None:
        found = self.read(piece) if isinstance(piece, Batches) else piece
        if not len(found):
            return None
        wanted, sums, kept, sampled = found.shown_at >= self.since, dict[str | None, Sums](), None, False
        judged = found if (usable := wanted & (found.propensity > 0)).all() else found[usable]
        if len(judged) and self.models:
            with self.database.read() as session:
                offers = LoggedOffers(session, judged, self.imported)
            profiles = StoredLookups(self.database).profiles(np.unique(judged.profile).tolist())
            segments = self.breakdown.segments(judged, profiles, offers.pool) if self.breakdown else None
            budget, rng = int(self.situations * len(judged)) + 1, np.random.default_rng(len(judged))
            scoring = Scoring(self.policy, self.uniform_share, judged, offers, profiles, segments, budget, rng)
            sums, kept, sampled = scoring.run(self.models)
        events = found[slice(None if self.learns else 0)].events().summed()
        counts = len(found), len(judged), int(wanted.sum()) - len(judged)
        return PieceResult(sums, events, kept, found.shown_at[-1], *counts, sampled)


class Trainers:
    """The three models as they learn. Those that `models` has given out stay as they were."""

    def __init__(self, policy: Policy, lookups: StoredLookups, half_life: float) -> None:
        trainer = partial(InMemoryTrainer, lookups=lookups, keeps=learning_step.SHORT_LOG, half_life=half_life)
        self._judge, self._replayed = trainer(make_policy("point_estimate")), trainer(policy)
        self._target = self._judge if policy.recipe() == self._judge.policy.recipe() else trainer(policy)
        self._heard: list[PieceResult] = []

    def models(self) -> Models:
        return Models(self._target.model, cast(Logistic, self._judge.model), self._replayed.model)

    def hear(self, outcome: PieceResult, seed: int) -> None:
        self._heard.append(outcome)
        if sum(one.impressions for one in self._heard) >= LESSON:
            self.learn(seed)

    def learn(self, seed: int) -> None:
        if not self._heard:
            return
        time, events = self._heard[-1].last / DAY, Events.joined([one.events for one in self._heard])
        kept, self._heard = [one.kept for one in self._heard if one.kept and len(one.kept.profile)], []
        for learner in dict.fromkeys((self._judge, self._target)):
            learner.learn(events, time, seed)
        if kept and self._replayed.policy.heeds_clicks:
            self._replayed.learn(Events.joined(kept), time, seed)


def evaluate(
    database: Database,
    settings: Settings,
    workers: Workers,
    name: str,
    options: Mapping[str, Any],
    times: tuple[float, float, float],
    by: str | None,
    periods: int | None,
    progress: Callable[[int, int], None],
) -> Evaluation:
    """`times` are since, until and now."""
    (since, until, now), policy, lookups = times, make_policy(name, options), StoredLookups(database)
    with database.read() as session:
        arms = [arm for one in experiments.every(session) for arm in one.arms if arm.policy != name]
        settled = batches.settled(session, now, until).without([arm.id for arm in arms if _is_fixed(arm)])
    inside = settled.minutes >= since // 60
    pieces, size = settled[inside].pieces(PIECE)[::-1], settled[inside].size
    periods = periods or int(np.clip(PERIOD_WORK // max(size, 1), FEWEST_PERIODS, MOST_PERIODS))
    share = settings.uniform_share if policy.heeds_clicks else 0
    numbers = [np.zeros(0, int), *workers.map(partial(rows.imported_versions, database, since, until), pieces)]
    with database.read() as session:
        imported = Imported.of(session, np.unique(np.concatenate(numbers)).tolist())
    task = Task(database, policy, share, since, until, imported, max(SITUATIONS / max(size, 1), 0.005))
    if by and pieces:
        task = replace(task, breakdown=_breakdown(by, lookups, pieces[-1]))

    trainers = Trainers(policy, lookups, settings.half_life_days)
    warm = settled[~inside].pieces(PIECE)[:WARM_PIECES][::-1] if pieces else []
    sums: dict[str | None, Sums] = {None: Sums.empty()}
    done = judged = unusable = 0
    sampled, scored, total = False, set[int](), size + sum(one.size for one in warm)
    # Scoring holds the GIL, so on one machine it has this thread, and another reads ahead.
    run: Callable[..., Iterator[PieceResult | None]] = workers.map if workers.remote else map
    for index, (period, last) in enumerate(_periods(task, warm, pieces, periods, ahead=not workers.remote)):
        for one in filter(None, run(replace(task, models=trainers.models(), learns=not last), period)):
            sums |= {label: sums.get(label, Sums.empty()) + part for label, part in one.sums.items()}
            done, judged, unusable = done + one.impressions, judged + one.judged, unusable + one.without_propensity
            sampled, scored = sampled or one.sampled, scored | ({index} if one.sums else set())
            if task.breakdown:
                task.breakdown.check(len(sums) - 1)
            progress(min(done, total), total)
            if not last:
                trainers.hear(one, seed=len(scored))
        trainers.learn(seed=len(scored))

    overall = replace(sums.pop(None).estimates(), impressions=judged)  # a sample only estimates their number
    if unusable and not overall.impressions:
        reason = f"none of the {unusable:,} settled impressions has a logged propensity"
        overall = replace(overall, reasons=dict.fromkeys(overall.reasons, reason))
    segments = {str(label): one.estimates() for label, one in sums.items()}
    segments = dict(sorted(segments.items(), key=lambda item: (-item[1].impressions, item[0])))
    by = task.breakdown.name if task.breakdown else by
    return Evaluation(
        **vars(overall), policy=name, policy_options=options, periods=len(scored), without_propensity=unusable,
        sampled=sampled, by=by, segments=segments,
    )  # fmt: skip


def _is_fixed(arm: Arm) -> bool:
    """A control has no random slates. Readers are split at random, so the others stand for all without it."""
    policy = make_policy(arm.policy, arm.options)
    return not (policy.heeds_clicks or policy.always_uniform)


def _breakdown(by: str, lookups: StoredLookups, piece: Batches) -> Breakdown:
    found = rows.impressions(lookups.database, piece, ("profile", "article_version"))
    profiles, versions = (np.unique(one)[:20_000].tolist() for one in found.values())
    return Breakdown.of(by, lookups.profiles(profiles), [attributes for _, attributes in lookups.articles(versions)])


def _periods(
    task: Task, warm: list[Batches], pieces: list[Batches], count: int, ahead: bool
) -> Iterator[tuple[Iterable[Batches | Rows], bool]]:
    """The parts of each period, and is it the last? Without history the first few are short, to start the models.

    With `ahead` all pieces are read here, and otherwise only those that have to be split.
    """
    split = pieces if count > len(pieces) else pieces[: not warm]
    read = Threads(1).map(task.read, warm + pieces if ahead else split)
    if warm:
        yield islice(read, len(warm)) if ahead else warm, False
    for index, found in enumerate(islice(read, len(split))):
        cuts = np.linspace(0, len(found), max(round(count / len(pieces)), 1) + 1)
        early = cuts[1] / 4.0 ** np.arange(1, 8) if not (warm or index) else cuts[:0]
        # A request's slots have one time and one reader, and stay together.
        starts = np.append(
            np.flatnonzero(np.diff(found.shown_at, prepend=-1) + np.abs(np.diff(found.reader & 2**13 - 1, prepend=0))),
            len(found),
        )
        edges = np.unique(starts[np.searchsorted(starts, np.append(cuts, early[early >= 20]))]).tolist()
        for start, end in pairwise(edges):
            yield [found[start:end]], end == len(found) and index == len(pieces) - 1
    rest = pieces[len(split) :]
    step = -(-len(rest) // count) or 1
    for start in range(0, len(rest), step):
        yield islice(read, step) if ahead else rest[start : start + step], start + step >= len(rest)
