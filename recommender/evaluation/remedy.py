"""A remedy is the experiment that would answer what the log cannot."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import msgspec
import numpy as np

from recommender.bandit.policies import make_policy
from recommender.evaluation.duration import Spread
from recommender.evaluation.goals import Goal
from recommender.evaluation.reading import with_outcomes
from recommender.runtime.clock import DAY
from recommender.settings import Settings
from recommender.store import experiments
from recommender.store.engine.database import Database
from recommender.store.log import batches

LIFTS = (0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
RECENT_DAYS = 7  # a whole week, since weekends differ
MOST_READ = 500_000  # impressions


@dataclass(frozen=True)
class Duration:
    """A duration is how long an experiment takes to show that one arm earns `lift` more, as a share of the other's."""

    lift: float
    impressions: int  # of both arms
    days: float | None  # None if the log is too brief to have a pace


@dataclass(frozen=True)
class Remedy:
    """A remedy has the command that starts the experiment, the same as arguments for Python, and its durations."""

    command: str
    arguments: dict[str, Any]  # of `experiments.start`
    baseline: str  # the policy that it compares with
    already_served: bool  # whether the evaluated policy is the site's own, so that the baseline is a plain one
    first: list[str]  # what must be done before it
    durations: list[Duration]  # the smallest lift first; empty if nothing has been earned lately
    impressions_a_day: float | None
    traffic_days: float  # how much of the log these figures rest on


def remedy(
    database: Database, settings: Settings, policy: str, options: Mapping[str, Any], goal: Goal, now: float
) -> Remedy:
    """Plan an even split of readers between a policy and the site's own, or a plain one if they are the same."""
    with database.read() as session:
        earlier, running = {one.name for one in experiments.every(session)}, experiments.running(session)
    name = next(name for n in count(1) if (name := f"try-{policy}" + f"-{n}" * (n > 1)) not in earlier)
    own, asked = (settings.policy, settings.policy_options), (policy, options)
    baseline = next(one for one in (own, ("newest", {}), ("uniform", {})) if make_policy(*one) != make_policy(*asked))

    traffic = _RecentTraffic.read(database, goal, now)
    first = [f"Stop the experiment {running.name}, since one runs at a time."] if running else []
    if settings.apprentice_mode:
        first.append("Turn apprentice_mode off, since it serves Personalizer's callers their own choice.")
    if not traffic.has_user_ids:
        first.append("Send a user_id with each request, since an experiment counts only readers who have one.")
    return Remedy(
        command=shlex.join(
            ["recommender", "experiments", "start", name, "--arm", _written(*baseline), "--arm", _written(*asked)]
        ),
        arguments={"name": name, "arms": [{"policy": one, "options": dict(its)} for one, its in (baseline, asked)]},
        baseline=_written(*baseline),
        already_served=baseline is not own,
        first=first,
        durations=traffic.durations(settings.click_window_seconds / DAY),
        impressions_a_day=traffic.impressions_a_day,
        traffic_days=traffic.days,
    )


def _written(policy: str, options: Mapping[str, Any]) -> str:
    """Return a policy with its options as `--arm` takes them, which is with no comma inside a value."""

    def text(value: Any) -> str:
        if isinstance(value, list | tuple) and len(value) > 1:
            return "+".join(value)
        return msgspec.json.encode(value).decode()

    return policy + ":" * bool(options) + ",".join(f"{name}={text(value)}" for name, value in options.items())


@dataclass(frozen=True)
class _RecentTraffic:
    """This is the log's last week, whatever time was evaluated, since an experiment would run on traffic like it."""

    days: float
    impressions_a_day: float | None
    has_user_ids: bool
    size: int  # of the sample that gave the spread
    spread: Spread | None

    @classmethod
    def read(cls, database: Database, goal: Goal, now: float) -> "_RecentTraffic":
        with database.read() as session:
            settled = batches.settled(session, now, now)
        if not settled.size:
            return cls(0, None, True, 0, None)
        week = settled[settled.seconds > settled.seconds.max() - RECENT_DAYS * DAY]
        latest, *older = week.pieces(MOST_READ)
        columns, outcomes = with_outcomes(database, latest, ["shown_at", "reader", "named", "reward"], goal.names)
        size = len(times := columns["shown_at"])
        amounts, order = goal.measured(columns["reward"], outcomes), np.argsort(times, kind="stable")
        has_user_ids = bool(columns["named"].any())
        counted = order[columns["named"][order] == 1] if has_user_ids else order
        spread = Spread.of(columns["reader"][counted], amounts[counted]) if amounts[counted].any() else None
        pace = _pace(week.seconds, week.sizes) if older else _pace(times, np.ones(size))
        return cls(*pace, has_user_ids, size, spread)

    def durations(self, settling: float) -> list[Duration]:
        """Return the duration for each lift that could be shown. `settling` is the click window, in days."""
        needed = {lift: times * self.size for lift in LIFTS if self.spread and (times := self.spread.needed(lift))}
        pace = self.impressions_a_day
        return [Duration(lift, round(size), size / pace + settling if pace else None) for lift, size in needed.items()]


def _pace(seconds: np.ndarray, sizes: np.ndarray) -> tuple[float, float | None]:
    """Return the days that (n,) times span, and the impressions a day, given how many each time stands for."""
    days = float(np.ptp(seconds)) / DAY if len(seconds) else 0.0
    return days, float(sizes[seconds > seconds.min()].sum()) / days if days else None
