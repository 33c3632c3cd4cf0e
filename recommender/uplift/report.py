"""What an analysis found. Effects are in the outcome's units for one row, and intervals are 95%."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["none", "uniform", "varies"]


class Estimate(Struct, frozen=True):
    value: float
    low: float
    high: float


class Arm(Struct, frozen=True):
    rows: int
    mean: float


class Point(Struct, frozen=True):
    share: float  # of the rows, best first
    qini: Estimate
    uplift: Estimate


class Curves(Struct, frozen=True):
    rows: int
    points: list[Point]
    qini_area: Estimate  # the mean height of the Qini curve above that of a random order
    qini_coefficient: Estimate | None  # None if the total effect, by which it divides, is too near 0


class Segment(Struct, frozen=True):
    rule: str
    share: float
    held_out_rows: int
    effect: Estimate  # the intervals of all the segments hold together
    finding: Literal["gains", "loses", "unclear"]


class Report(Struct, frozen=True):
    verdict: Verdict
    method: str
    weights: dict[str, float]  # of the members of a blend
    binary: bool
    treated: Arm
    control: Arm
    average_effect: Estimate
    p_average: float  # against no average effect
    p_varies: float  # against an effect that is the same for everyone
    held_out: Curves
    segments: list[Segment]  # empty unless the effect varies
    features: list[str]
    left_out: dict[str, str]  # column -> why
    unbalanced: list[str]  # columns that differ between the arms by more than chance would have it
