"""Lay out line charts with bands, which the `figure` macro writes as inline SVG and the style sheet colours."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from recommender.bidding.campaigns.records import ClickCurve
from recommender.evaluation.estimators import Estimate
from recommender.evaluation.experiment_analysis import ExperimentReport
from recommender.reports.rates import Rate
from recommender.reports.traffic import STEPS, Traffic
from recommender.runtime.clock import DAY, moment

SIZES = {"wide": (1000, 300, 8), "narrow": (340, 240, 4)}  # width, height, most labels across
KINDS = {"policy": "Recommended", "uniform": "Random", "other": "Other: imported, pinned or the site's own"}
TOP, RIGHT, BOTTOM = 12, 30, 36  # the margins, in pixels; the left one is as wide as its labels
POINT_CLICKS = 15  # steps are pooled until a point can expect this many

Ticks = Callable[[float, float, int], dict[float, str]]


class Series(NamedTuple):
    """A series is a named line, whose points each have an x and an estimate."""

    name: str
    points: list[tuple[float, Estimate]]


class Drawing(NamedTuple):
    """A chart at one size, in pixels from its top left corner."""

    width: int
    height: int
    grid: tuple[float, float]  # where the horizontal grid lines begin and end
    x_labels: dict[float, str]
    y_labels: dict[float, str]
    lines: dict[int, list[tuple[float, Estimate]]]  # by colour


class Chart(NamedTuple):
    """A chart in each of the `SIZES`, of which the style sheet shows one."""

    drawings: dict[str, Drawing]
    legend: dict[int, str]  # each line's name, by its colour


def ctr_over_time(traffic: Traffic) -> Chart:
    """Chart the click rate of each kind of slate. Random slates have few impressions, so they get fewer points."""
    lines = []
    for kind, name in KINDS.items():
        total = getattr(traffic.total, kind)
        least = POINT_CLICKS * total.impressions / max(total.clicks, 1)
        steps = ((step.start.timestamp(), getattr(step, kind)) for step in traffic.steps)
        lines.append(Series(name, _pooled(steps, least)))
    return _chart(lines, _times, _percents)


def differences(report: ExperimentReport) -> Chart:
    """Chart each arm's difference from the baseline, at the end of each day."""
    lines = []
    for arm in report.arms[1:]:
        points = [(look.day.timestamp(), one) for look in report.history if (one := look.differences[arm.name])]
        lines.append(Series(arm.name, points))
    return _chart(lines, lambda low, high, most: _times(low, high, most, DAY), _numbers)


def click_curve(curve: ClickCurve) -> Chart:
    """Chart a campaign's click rate against the bid."""
    rates = map(Estimate, curve.rates, curve.low, curve.high)
    return _chart([Series("Click rate at each bid", list(zip(curve.bids, rates, strict=True)))], _numbers, _percents)


def _pooled(steps: Iterable[tuple[float, Rate]], least: float) -> list[tuple[float, Estimate]]:
    """Join neighbouring steps until each has `least` impressions. If that leaves one, it spans all their times."""
    steps = [(time, rate) for time, rate in steps if rate.impressions]
    pools: list[tuple[float, Rate]] = []  # the sum of the impressions' times, and their counts
    for time, rate in steps:
        times, before = pools.pop() if pools and pools[-1][1].impressions < least else (0.0, Rate())
        pools.append((times + time * rate.impressions, before + rate))
    if len(pools) > 1 and pools[-1][1].impressions < least:
        pools[-2:] = [(pools[-2][0] + pools[-1][0], pools[-2][1] + pools[-1][1])]
    points = [(times / rate.impressions, rate.ctr) for times, rate in pools if rate.ctr]
    return [(steps[end][0], points[0][1]) for end in (0, -1)] if len(points) == 1 else points


def _chart(lines: Sequence[Series], across: Ticks, up: Ticks) -> Chart:
    """Lay out the lines that have points. The vertical axis includes 0, and ends on round numbers."""
    points = [point for line in lines for point in line.points]
    if not points:
        return Chart({}, {})
    first, last = min(x for x, _ in points), max(x for x, _ in points)
    low, high = min(0, *(one.low for _, one in points)), max(0, *(one.high for _, one in points))
    step = _step(high - low or 1, 5)
    low, high = math.floor(low / step) * step, math.ceil(high / step) * step
    high = high if low < high else step
    legend, y_ticks = {colour: line.name for colour, line in enumerate(lines) if line.points}, up(low, high, 7)
    left = 16 + 8 * max(map(len, y_ticks.values()))

    def drawing(width: int, height: int, most_labels: int) -> Drawing:
        x, y = _scale(first, last, left + 8, width - RIGHT), _scale(low, high, height - BOTTOM, TOP)
        x_labels = {x(at): label for at, label in across(first, last, most_labels).items()}
        y_labels = {y(at): label for at, label in y_ticks.items()}
        placed = {
            colour: [(x(at), Estimate(y(one.value), y(one.low), y(one.high))) for at, one in lines[colour].points]
            for colour in legend
        }
        return Drawing(width, height, (left, width - RIGHT + 8), x_labels, y_labels, placed)

    return Chart({name: drawing(*size) for name, size in SIZES.items()}, legend)


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    """Return the map from values to pixels. If there is only one value, it goes in the middle."""
    return lambda value: round(start + (end - start) * ((value - low) / (high - low) if low < high else 0.5), 1)


def _step(span: float, most: int) -> float:
    """Return the smallest round step that cuts `span` into at most `most` parts."""
    power = 10.0 ** math.floor(math.log10(span / most))
    return next(one * power for one in (1, 2, 5, 10, 20) if span / (one * power) <= most)


def _multiples(low: float, high: float, step: float) -> list[float]:
    return [one * step for one in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)] or [low]


def _numbers(low: float, high: float, most: int) -> dict[float, str]:
    return {one: f"{one:,.10g}" for one in _multiples(low, high, _step(high - low or 1, most))}


def _percents(low: float, high: float, most: int) -> dict[float, str]:
    return {one: f"{100 * one:.6g}%" for one in _numbers(low, high, most)}


def _times(low: float, high: float, most: int, shortest: float = 0) -> dict[float, str]:
    """Return ticks at round times, at least `shortest` seconds apart. Midnight is labelled with its date."""
    lengths = (60 * minutes for minutes in STEPS if 60 * minutes >= max((high - low) / most, shortest))
    step = next(lengths, DAY * math.ceil((high - low) / most / DAY))
    times = {one: moment(one) for one in _multiples(low, high, step)}
    return {one: f"{time:%H:%M}" if one % DAY else f"{time.day} {time:%b}" for one, time in times.items()}
