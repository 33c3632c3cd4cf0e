"""Define the records of an analysis. Effects are in the outcome's units for one row, and intervals are 95%."""

from typing import Literal

from msgspec import Struct

Verdict = Literal["none", "uniform", "varies"]
Finding = Literal["gains", "loses", "unclear"]


class Effect(Struct, frozen=True):
    """An effect is an estimate with its interval."""

    value: float
    low: float
    high: float


class ArmTotals(Struct, frozen=True):
    """These are an arm's number of rows and its mean outcome."""

    rows: int
    mean: float


class Point(Struct, frozen=True):
    """A point gives the height of both curves when the best `share` of the rows is treated."""

    share: float  # of the rows, best first
    qini: Effect
    uplift: Effect


class UpliftCurves(Struct, frozen=True):
    """These are the Qini and uplift curves of the held-out rows."""

    rows: int
    points: list[Point]
    qini_area: Effect  # the mean height of the Qini curve above that of a random order
    qini_coefficient: Effect | None  # None if the total effect, by which it divides, is too near 0


class Segment(Struct, frozen=True):
    """A segment is a readable rule, with the effect on the held-out rows that meet it."""

    rule: str
    share: float
    held_out_rows: int
    effect: Effect  # the intervals of all the segments hold together
    finding: Finding  # "gains" and "loses" are said of every group in it, and not only of its mean


class Report(Struct, frozen=True):
    """A report says whether the treatment works and for whom, and gives the evidence."""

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
