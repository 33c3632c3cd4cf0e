"""This module compares every pair of an experiment's arms on one measure, and says which leads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import comb

from recommender.bandit.outcomes.objective import CLICK, OBJECTIVE
from recommender.evaluation import sequential
from recommender.evaluation.estimators import Estimate
from recommender.evaluation.sequential import Moments

BETTER, TOO_EARLY, UNTRUSTED = "better", "too early", "not to be trusted"


@dataclass(frozen=True)
class Pair:
    """A pair compares an arm with another. `difference` is for each reader, and `lift` is a share of the other's."""

    arm: str
    against: str
    difference: Estimate | None
    lift: Estimate | None
    verdict: str


@dataclass(frozen=True)
class Standing:
    """A standing names the arm that leads, if any does. The lead is settled once that arm is better than each other."""

    leader: str | None
    settled: bool
    unsettled_against: list[str]
    summary: str
    pairs: list[Pair]  # in order of rank, with the higher arm first


@dataclass(frozen=True)
class Contest:
    """A contest holds each arm's moments on one measure. The intervals of all its pairs share one error rate."""

    arms: Mapping[str, Moments]
    unit: float = 1.0  # the size of a typical amount
    trusted: bool = True  # false if readers were not split as planned

    def pair(self, arm: str, against: str) -> Pair:
        """Compare two of the arms."""
        gap, lift = sequential.compare(self.arms[arm], self.arms[against], comb(len(self.arms), 2), self.unit)
        return Pair(arm, against, gap, lift, _verdict(gap) if self.trusted else UNTRUSTED)

    def standing(self, measure: str = CLICK) -> Standing:
        """Rank the arms by their amount for each reader. One that has too few readers to compare comes last."""
        merit = {name: (one.readers >= sequential.FEWEST_READERS, one.mean) for name, one in self.arms.items()}
        first, *others = ranked = sorted(merit, key=merit.__getitem__, reverse=True)
        pairs = [self.pair(*two) for two in combinations(ranked, 2)]
        own = pairs[: len(others)]
        on = "on " + {CLICK: "clicks", OBJECTIVE: "the objective"}.get(measure, measure)
        if not self.trusted:
            return Standing(None, False, [], f"No leader can be named {on}: readers are not split as planned.", pairs)
        if all(one.verdict == TOO_EARLY for one in own):
            return Standing(None, False, [], f"It is too early to name a leader {on}.", pairs)
        if level := [name for name in others if merit[name] == merit[first]]:
            return Standing(None, False, [], f"No arm leads {on}: {_listed([first, *level])} are level.", pairs)
        beaten, rivals = ([one.against for one in own if (one.verdict == BETTER) is won] for won in (True, False))
        summary = f"The arm {first} leads {on}, "
        summary += f"but that is not settled against {_listed(rivals)}." if rivals else "and that is settled."
        summary += f" It is better than {_listed(beaten)}." if beaten else ""
        return Standing(first, not rivals, rivals, summary, pairs)


def _verdict(gap: Estimate | None) -> str:
    return TOO_EARLY if not gap else BETTER if gap.low > 0 else "worse" if gap.high < 0 else "no clear difference"


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
