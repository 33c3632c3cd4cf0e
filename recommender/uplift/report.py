"""What an analysis found. Effects are in the outcome's units for one row, and intervals are 95%."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["none", "uniform", "varies"]


class Effect(Struct, frozen=True):
    value: float
    low: float
    high: float


class ArmTotals(Struct, frozen=True):
    rows: int
    mean: float


class Point(Struct, frozen=True):
    share: float  # of the rows, best first
    qini: Effect
    uplift: Effect


class UpliftCurves(Struct, frozen=True):
    rows: int
    points: list[Point]
    qini_area: Effect  # the mean height of the Qini curve above that of a random order
    qini_coefficient: Effect | None  # None if the total effect, by which it divides, is too near 0


class Segment(Struct, frozen=True):
    rule: str
    share: float
    held_out_rows: int
    effect: Effect  # the intervals of all the segments hold together
    finding: Literal["gains", "loses", "unclear"]


class Report(Struct, frozen=True):
    verdict: Verdict
    method: str
    weights: dict[str, float]  # of the members of a blend
    binary: bool
    treated: ArmTotals
    control: ArmTotals
    average_effect: Effect
    p_average: float  # against no average effect
    p_varies: float  # against an effect that is the same for everyone
    held_out: UpliftCurves
    segments: list[Segment]  # empty unless the effect varies
    features: list[str]
    left_out: dict[str, str]  # column -> why
    unbalanced: list[str]  # columns that differ between the arms by more than chance would have it
