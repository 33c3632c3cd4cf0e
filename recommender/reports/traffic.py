"""Report clicks over time, on the policy's slates and on random slates."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from recommender.evaluation.estimators import Estimate
from recommender.reports.rates import Rate, lift
from recommender.runtime.clock import MINUTE, moment
from recommender.store.engine.database import Database
from recommender.store.log import figures
from recommender.store.log.figures import Reach

STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440)  # minutes
MOST_STEPS = 61
KINDS = ("policy", "uniform", "other")


@dataclass(frozen=True)
class Step:
    """A step holds the counts of one stretch of time, by how the slate was chosen."""

    start: datetime
    policy: Rate
    uniform: Rate
    other: Rate  # imported, pinned, chosen by the caller, or in a control arm


@dataclass(frozen=True)
class Traffic:
    """Traffic is a period's steps and their total, with the policy's lift over random slates."""

    steps: list[Step]  # those that had impressions
    step_seconds: int
    total: Step
    lift: Estimate | None
    reach: Reach


def traffic(database: Database, now: float, minutes: int) -> Traffic:
    """Sum the last `minutes` minutes into steps, of the shortest length that makes about `MOST_STEPS` or fewer."""
    last = int(now // MINUTE)
    totals, reach = figures.timeline(database, last - minutes + 1, last)
    seen = [minute for minute, _ in totals.sums] or [last]
    span = max(seen) - min(seen)
    length = next((one for one in STEPS if span // one < MOST_STEPS), STEPS[-1])
    sums: defaultdict[tuple[int, str], list[tuple[int, float, float]]] = defaultdict(list)
    for (minute, kind), counts in totals.sums.items():
        sums[minute // length * length, kind].append(counts[:3])

    def step(start: int, over: list[int]) -> Step:
        rates = (Rate(*map(sum, zip(*(row for one in over for row in sums[one, kind]), strict=True))) for kind in KINDS)
        return Step(moment(start * MINUTE), *rates)

    starts = sorted({start for start, _ in sums})
    total = step(last - minutes + 1, starts)
    steps = [step(one, [one]) for one in starts]
    return Traffic(steps, length * MINUTE, total, lift(total.policy, total.uniform), reach)
