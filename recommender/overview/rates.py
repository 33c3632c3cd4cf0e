"""Click rates and their ratios, with 95% intervals."""

from dataclasses import dataclass
from functools import cached_property

from recommender.evaluation.estimators import Estimate, exact_bounds


@dataclass(frozen=True)
class Rate:
    impressions: int = 0
    clicks: int = 0

    def __add__(self, other: "Rate") -> "Rate":
        return Rate(self.impressions + other.impressions, self.clicks + other.clicks)

    @cached_property
    def ctr(self) -> Estimate | None:
        if not self.impressions:
            return None
        value = min(self.clicks / self.impressions, 1)
        return Estimate(value, *exact_bounds(value, self.impressions))


def lift(ours: Rate, baseline: Rate) -> Estimate | None:
    """How much higher one rate is, as a share of the other. None until the baseline has had a click.

    Given all the clicks, our share of them is binomial. Its exact interval holds with a handful of clicks too, and
    errs on the wide side when clicks are common.
    """
    share = Rate(ours.clicks + baseline.clicks, ours.clicks).ctr
    if not (share and ours.impressions and baseline.impressions and baseline.clicks):
        return None
    exposure = baseline.impressions / ours.impressions
    return Estimate(*(one / (1 - one) * exposure - 1 for one in (share.value, share.low, share.high)))
