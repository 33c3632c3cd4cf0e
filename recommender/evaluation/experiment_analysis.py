"""This module checks an experiment's arms as users write them, and makes its report."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from recommender.bandit.outcomes.credibility import event_size
from recommender.bandit.outcomes.objective import CLICK, OBJECTIVE, Objective, names_in, total
from recommender.bandit.policies import POLICIES, make_policy
from recommender.bandit.training.learning_step import CHUNK
from recommender.errors import InvalidInput, quoted
from recommender.evaluation import sequential
from recommender.evaluation.estimators import Estimate
from recommender.evaluation.reading import with_outcomes
from recommender.evaluation.sequential import Moments
from recommender.evaluation.standings import Contest, Pair, Standing
from recommender.runtime.clock import DAY, moment
from recommender.runtime.validation import convert
from recommender.runtime.workers import Workers
from recommender.store.engine.database import Database
from recommender.store.experiments import EDITORS, Arm, Experiment
from recommender.store.log import batches, named_outcomes
from recommender.store.log.batches import Batches

MOST_ARMS = 8
MOST_LOOKS = 60  # in the report's history
NOTABLY_FILLED_IN = 0.05  # of the impressions of an editors' arm


class SentArm(Struct, forbid_unknown_fields=True):
    """This is an arm as a user writes it."""

    policy: str
    options: dict[str, Any] = {}
    name: str | None = None
    weight: Annotated[float, Meta(gt=0, le=1e9)] = 1.0


@dataclass(frozen=True)
class ArmResult:
    """This says how one arm did.

    `difference` is in clicks for each reader against the first arm, and `lift` is that as a share of the first's.
    """

    name: str
    policy: str
    share: float
    readers: int
    impressions: int
    clicks: float
    clicks_per_reader: float
    difference: Estimate | None
    lift: Estimate | None
    verdict: str
    filled_in: int | None = None  # in an editors' arm, the impressions that the site's policy had to choose


@dataclass(frozen=True)
class OutcomeResult:
    """This says how one arm did on a named outcome or on the objective, as `ArmResult` does for clicks."""

    arm: str
    total: float
    per_reader: float
    difference: Estimate | None
    lift: Estimate | None
    verdict: str


@dataclass(frozen=True)
class Look:
    """A look holds the differences as they stood at the end of a day."""

    day: datetime
    differences: dict[str, Estimate | None]


@dataclass(frozen=True)
class ExperimentReport:
    """A report compares each arm with the first, names the leaders, and checks that readers were split as planned."""

    name: str
    started_at: datetime | None
    stopped_at: datetime | None
    as_of: datetime
    arms: list[ArmResult]
    sample_ratio_mismatch: bool
    sample_ratio_p: float
    history: list[Look]
    # These are under each outcome's name, and under `objective` if that weighs more than clicks.
    outcomes: dict[str, list[OutcomeResult]] = field(default_factory=dict)
    standings: dict[str, Standing] = field(default_factory=dict)  # under `click`, and the same names
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ReaderTotals:
    """These arrays have one entry for each reader and day, or for each reader, in order of both."""

    reader: np.ndarray
    day: np.ndarray
    arm: np.ndarray  # its id
    profile: np.ndarray  # at the first impression
    impressions: np.ndarray
    recommended: np.ndarray  # those of the impressions that a policy chose
    clicks: np.ndarray
    outcomes: np.ndarray  # (entries, names)

    def summed(self, daily: bool = True) -> "ReaderTotals":
        """Merge each reader's entries, by day or altogether. Those that merge must be in order of time."""
        order = np.argsort(self.reader, kind="stable")
        reader, day = self.reader[order], self.day[order]
        starts = np.flatnonzero(np.append(len(order) > 0, (reader[1:] != reader[:-1]) | daily & (day[1:] != day[:-1])))
        firsts = (one[order[starts]] for one in (self.reader, self.day, self.arm, self.profile))
        amounts = self.impressions, self.recommended, self.clicks, self.outcomes
        return ReaderTotals(*firsts, *(np.add.reduceat(one[order], starts) for one in amounts))


def check_name(name: object, field: str) -> str:
    """Return the name of an experiment or an arm, if it is a valid one."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w .:=,+-]{0,99}", name):
        raise InvalidInput(f"{quoted(name)} is not up to 100 letters, digits, spaces and . : = , + - _", field)
    return name


def parse_arms(sent: Sequence[str | Mapping[str, Any]], control: float) -> list[Arm]:
    """Check the arms that were sent, and give each a distinct name and its share of readers."""
    if not 0 <= convert(control, float) < 1:
        raise InvalidInput("must be a share of readers, from 0 to below 1", "control")
    try:
        wanted = convert([{"policy": one} if isinstance(one, str) else one for one in sent], list[SentArm])
    except InvalidInput as error:
        raise error.within("arms") from None
    if not 2 <= len(wanted) + bool(control) <= MOST_ARMS or not wanted:
        raise InvalidInput(f"there must be from 2 to {MOST_ARMS}, the control included", "arms")
    arms, total = [Arm("control", "newest", {}, control)] * bool(control), sum(one.weight for one in wanted)
    for one in wanted:
        _check_policy(one)
        name = check_name(one.name or one.policy, "arms")
        if name in (taken := [arm.name for arm in arms]):
            if one.name:
                raise InvalidInput(f"two are named {quoted(name)}", "arms")
            name = next(other for count in range(2, 2 * MOST_ARMS) if (other := f"{name}-{count}") not in taken)
        arms.append(Arm(name, one.policy, one.options, (1 - control) * one.weight / total))
    return arms


def _check_policy(arm: SentArm) -> None:
    if arm.policy not in (names := [EDITORS, *POLICIES]):
        raise InvalidInput(f"{quoted(arm.policy)} is not one of {', '.join(names)}", "policy")
    if arm.policy != EDITORS:
        make_policy(arm.policy, arm.options)
    elif arm.options:
        raise InvalidInput(f"{EDITORS} has no options", "policy_options")


def settled(database: Database, experiment: Experiment, now: float) -> Batches:
    """Return an experiment's batches whose click window has closed."""
    with database.read() as session:
        return batches.of_arms(session, now, [arm.id for arm in experiment.arms])


def readers(database: Database, workers: Workers, log: Batches, names: Sequence[str] = ()) -> ReaderTotals:
    """Return each reader's daily totals in some batches, with those of the named outcomes."""
    read = partial(_readers, database, names)
    parts = [read(log[:0]), *workers.map(read, log.pieces(CHUNK)[::-1])]
    return ReaderTotals(*map(np.concatenate, zip(*(vars(one).values() for one in parts), strict=True))).summed()


def report(
    database: Database, workers: Workers, experiment: Experiment, objective: Objective, now: float
) -> ExperimentReport:
    """Compare the arms on clicks, now and at the end of earlier days, and on each other outcome now."""
    with database.read() as session:
        names = sorted({*named_outcomes.names(session), *names_in(objective)})
    seen = readers(database, workers, settled(database, experiment, now), names)
    starts = np.flatnonzero(np.append(len(seen.reader) > 0, seen.reader[1:] != seen.reader[:-1]))
    members = {arm.name: seen.arm[starts] == arm.id for arm in experiment.arms}
    first, *others = members

    counts = [int(one.sum()) for one in members.values()]
    chance = sequential.mismatch(np.array(counts), np.array([arm.share for arm in experiment.arms]))
    mismatch = chance < sequential.MISMATCH_ALPHA

    def contest(amounts: np.ndarray, day: float = np.inf, unit: float | None = None) -> Contest:
        """Sum (entries,) amounts by reader, up to the end of a day. Without a `unit`, the amounts show it."""
        totals, arrived = np.add.reduceat(amounts * (seen.day <= day), starts), seen.day[starts] <= day
        moments = {name: Moments.of(totals[one & arrived]) for name, one in members.items()}
        return Contest(moments, unit or event_size(np.abs(totals)), not mismatch)

    def against_first(contest: Contest, amounts: np.ndarray) -> list[OutcomeResult]:
        results: list[OutcomeResult] = []
        for arm in experiment.arms:
            pair = contest.pair(arm.name, first) if results else Pair(first, first, None, None, "baseline")
            figures = float(amounts[seen.arm == arm.id].sum()), contest.arms[arm.name].mean
            results.append(OutcomeResult(arm.name, *figures, pair.difference, pair.lift, pair.verdict))
        return results

    amounts = dict(zip(names, seen.outcomes.T, strict=True))
    if names_in(objective):
        amounts = {OBJECTIVE: total(objective, seen.clicks, amounts), **amounts}
    contests = {CLICK: contest(seen.clicks, unit=1)} | {name: contest(one) for name, one in amounts.items()}
    outcomes = {name: against_first(contests[name], one) for name, one in amounts.items()}
    standings = {name: one.standing(name) for name, one in contests.items()}

    on_clicks = zip(experiment.arms, counts, against_first(contests[CLICK], seen.clicks), strict=True)
    results = [_arm_result(arm, count, one, seen) for arm, count, one in on_clicks]
    days, history = np.unique(seen.day), []
    for day in days[:: -1 - len(days) // MOST_LOOKS][::-1].tolist():
        then = contest(seen.clicks, day, 1)
        history.append(Look(moment(day * DAY), {name: then.pair(name, first).difference for name in others}))
    times = experiment.started_at, experiment.stopped_at, moment(now)
    return ExperimentReport(
        experiment.name, *times, results, mismatch, chance, history, outcomes, standings, _warnings(results)
    )


def _arm_result(arm: Arm, readers: int, clicks: OutcomeResult, seen: ReaderTotals) -> ArmResult:
    impressions, recommended = (int(one[seen.arm == arm.id].sum()) for one in (seen.impressions, seen.recommended))
    figures = clicks.total, clicks.per_reader, clicks.difference, clicks.lift, clicks.verdict
    filled_in = recommended if arm.policy == EDITORS else None
    return ArmResult(arm.name, arm.policy, arm.share, readers, impressions, *figures, filled_in)


def _warnings(arms: Sequence[ArmResult]) -> list[str]:
    """Name each editors' arm that often had no slate to show."""
    return [
        f"In the arm {arm.name}, {share:.0%} of the impressions were recommendations, because requests had no "
        "editors_slate, or too few of its articles could be shown. So that arm's figures are not the editors' alone."
        for arm in arms
        if arm.filled_in and (share := arm.filled_in / arm.impressions) >= NOTABLY_FILLED_IN
    ]


def _readers(database: Database, names: Sequence[str], piece: Batches) -> ReaderTotals:
    """Return the totals of one piece of the log, for readers who have an id."""
    plain = "batch", "reader", "profile", "chosen", "reward"
    columns, outcomes = with_outcomes(database, piece, ("named", *plain), names)
    order = np.argsort(columns["batch"], kind="stable")
    named = order[columns["named"][order] == 1]
    batch, reader, profile, chosen, reward = (columns[name][named] for name in plain)
    day, ones = piece.seconds[batch] // DAY, np.ones(len(batch), np.int64)
    return ReaderTotals(reader, day, piece.arms[batch], profile, ones, chosen, reward, outcomes[named]).summed()
