"""Line charts with bands, as inline SVG from pygal. The style sheet colours them, and they hold no user's text."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import pygal
from markupsafe import Markup

from recommender.bidding.campaigns.records import ClickCurve
from recommender.evaluation.estimators import Estimate
from recommender.evaluation.experimenting import ExperimentReport
from recommender.reports.rates import Rate
from recommender.reports.traffic import STEPS, Traffic
from recommender.runtime.clock import DAY, moment

SIZES = {"wide": (1000, 300, 8), "narrow": (340, 240, 4)}  # width, height, most labels across
KINDS = {"policy": "Recommended", "uniform": "Random", "other": "Other: imported, pinned or apprentice"}
POINT_CLICKS = 15  # steps are pooled until a point can expect this many

Ticks = Callable[[float, float, int], dict[float, str]]


class Series(NamedTuple):
    name: str
    points: list[tuple[float, Estimate]]


class Chart(NamedTuple):
    svg: Markup
    legend: list[tuple[int, str]]  # each line's colour and name


def ctr_over_time(traffic: Traffic) -> Chart:
    """The line of the uniform slice has few impressions, so it gets fewer points."""
    lines = []
    for kind, name in KINDS.items():
        total = getattr(traffic.total, kind)
        least = POINT_CLICKS * total.impressions / max(total.clicks, 1)
        lines.append(
            Series(name, _pooled(((one.start.timestamp(), getattr(one, kind)) for one in traffic.steps), least))
        )
    return _chart(lines, _times, _percents)


def differences(report: ExperimentReport) -> Chart:
    lines = [
        Series(
            arm.name, [(look.day.timestamp(), one) for look in report.history if (one := look.differences[arm.name])]
        )
        for arm in report.arms[1:]
    ]
    return _chart(lines, lambda low, high, most: _times(low, high, most, DAY), _numbers)


def click_curve(curve: ClickCurve) -> Chart:
    rates = map(Estimate, curve.rates, curve.low, curve.high)
    return _chart([Series("Click rate at each bid", list(zip(curve.bids, rates, strict=True)))], _numbers, _percents)


def _pooled(steps: Iterable[tuple[float, Rate]], least: float) -> list[tuple[float, Estimate]]:
    """Neighbours are joined until each has that many impressions. If that leaves one, it spans all their times."""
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
    points = [point for line in lines for point in line.points]
    if not points:
        return Chart(Markup(), [])
    left, right = min(x for x, _ in points), max(x for x, _ in points)
    low, high = min(0, *(one.low for _, one in points)), max(0, *(one.high for _, one in points))
    step = _step(high - low or 1, 5)
    low, high = math.floor(low / step) * step, math.ceil(high / step) * step or step
    drawn = []
    for size, (width, height, labels) in SIZES.items():
        chart = pygal.XY(width=width, height=height, css=[], js=[], show_legend=False, classes=[size], margin=8)
        chart.margin_right, chart.truncate_label, chart.dots_size = 22, -1, 4
        chart.style = pygal.style.Style(label_font_size=12, major_label_font_size=12)
        chart.range, chart.xrange = (low, high), (left, right) if left < right else (left - 1, right + 1)
        chart.x_labels, chart.y_labels = _labels(across(left, right, labels)), _labels(up(low, high, 7))
        for line in lines:  # in pairs, which is how the style sheet tells bands from lines
            band = [(x, one.high) for x, one in line.points] + [(x, one.low) for x, one in line.points[::-1]]
            chart.add("", band, show_dots=False)
            chart.add("", [(x, one.value) for x, one in line.points], show_dots=len(line.points) <= 12)
        chart.add_xml_filter(_bare)
        drawn.append(chart.render(is_unicode=True, disable_xml_declaration=True))
    return Chart(Markup("".join(drawn)), [(index, line.name) for index, line in enumerate(lines) if line.points])


def _bare(svg: Any) -> Any:
    """Without the inline styles and scripts that the Content-Security-Policy forbids, or the tooltips they serve."""
    for parent in list(svg.iter()):
        for child in list(parent):
            if child.tag in ("defs", "title", "desc") or callable(child.tag) or "style" in child.attrib:
                parent.remove(child)
    return svg


def _labels(ticks: dict[float, str]) -> list[dict[str, Any]]:
    return [{"value": value, "label": label} for value, label in ticks.items()]


def _step(span: float, most: int) -> float:
    power = 10.0 ** math.floor(math.log10(span / most))
    return next(one * power for one in (1, 2, 5, 10, 20) if span / (one * power) <= most)


def _multiples(low: float, high: float, step: float) -> list[float]:
    return [one * step for one in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)] or [low]


def _numbers(low: float, high: float, most: int) -> dict[float, str]:
    return {one: f"{one:,.10g}" for one in _multiples(low, high, _step(high - low or 1, most))}


def _percents(low: float, high: float, most: int) -> dict[float, str]:
    return {one: f"{100 * one:.6g}%" for one in _numbers(low, high, most)}


def _times(low: float, high: float, most: int, shortest: float = 0) -> dict[float, str]:
    lengths = (60 * minutes for minutes in STEPS if 60 * minutes >= max((high - low) / most, shortest))
    step = next(lengths, DAY * math.ceil((high - low) / most / DAY))
    times = {one: moment(one) for one in _multiples(low, high, step)}
    return {one: f"{time:%H:%M}" if one % DAY else f"{time.day} {time:%b}" for one, time in times.items()}
