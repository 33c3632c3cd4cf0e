"""Estimate click rates and their ratios, with 95% intervals."""

from dataclasses import dataclass
from functools import cached_property

from recommender.evaluation.estimators import Estimate, exact_bounds


@dataclass(frozen=True)
class Rate:
    """A rate holds counts of impressions and clicks. A reward counts as that part of a click."""

    impressions: float = 0  # a fraction where a prior counts as some
    clicks: float = 0
    losses: float = 0  # the sizes of the rewards below 0

    def __add__(self, other: "Rate") -> "Rate":
        return Rate(self.impressions + other.impressions, self.clicks + other.clicks, self.losses + other.losses)

    @property
    def earned(self) -> float:
        """Return the clicks less the losses."""
        return self.clicks - self.losses

    @cached_property
    def ctr(self) -> Estimate | None:
        """Return the net clicks for each impression with an exact interval, or None if there are no impressions."""
        if not (count := self.impressions):
            return None
        gained, lost = (min(one / count, 1) for one in (self.clicks, self.losses))
        (low, high), (least, most) = exact_bounds(gained, count), exact_bounds(lost, count) if lost else (0, 0)
        return Estimate(gained - lost, low - most, high - least)


def lift(ours: Rate, baseline: Rate) -> Estimate | None:
    """Return how much higher one rate is, as a share of the other, or None until the baseline is clearly above 0.

    Given all the clicks, our share of them is binomial. Its exact interval holds with a handful of clicks too, and
    errs on the wide side when clicks are common.
    """
    if not (ours.ctr and baseline.ctr and baseline.ctr.low > 0):
        return None
    if ours.losses or baseline.losses:
        divisors = baseline.ctr.low, baseline.ctr.high
        ends = [end / divisor - 1 for end in (ours.ctr.low, ours.ctr.high) for divisor in divisors]
        return Estimate(ours.ctr.value / baseline.ctr.value - 1, min(ends), max(ends))
    share = ours.clicks / (both := ours.clicks + baseline.clicks)
    exposure = baseline.impressions / ours.impressions
    return Estimate(*(one / max(1 - one, 1e-9) * exposure - 1 for one in (share, *exact_bounds(share, both))))
