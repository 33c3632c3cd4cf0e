"""Finds the readers whose behaviour is not a person's: those who do more than anyone can, or open every link."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, logit, xlogy

from recommender.bandit.screening.traffic import Traffic, grouped
from recommender.runtime.clock import DAY, MINUTE

BEYOND_THE_CROWD = 20  # times the median reader's, which a count must also reach

# A person's log odds of a click differ from the model's by a normal term, up to the keenest rate.
# A robot clicks nearly always.
KEENNESS, KEENEST_RATE, ROBOT_RATE = 1.3, 0.85, 0.98
LONE_SHARE, LONE_IMPRESSIONS = 3e-4, 10  # the share of robots that is assumed, and the least that one is judged on
SWARM_SECONDS, SWARM_READERS, SWARM_EVIDENCE = 3600, 5, 10  # the last is a log of a likelihood ratio
SURE = 0.8  # the probability at which a reader is taken for a robot

_NODES, _NODE_WEIGHTS = hermegauss(31)
_SHIFTS = np.arange(-(KEENNESS**2) / 2, 7, 0.25)  # of all people's log odds, from where their mean rate is the model's
_SHARES = np.append(0, np.geomspace(1e-3, 0.99, 24))


class Limit(NamedTuple):
    """Gives a count that no person reaches within a period."""

    least: int
    seconds: int
    of_clicks: bool
    by_article: bool
    wording: str


LIMITS = (
    Limit(200, 10 * MINUTE, False, False, "asked for {:,} slates in ten minutes"),
    Limit(2000, DAY, False, False, "asked for {:,} slates in a day"),
    Limit(100, 10 * MINUTE, True, False, "clicked {:,} times in ten minutes"),
    Limit(400, DAY, True, False, "clicked {:,} times in a day"),
    Limit(30, DAY, True, True, "clicked one article {:,} times in a day"),
)


class Robot(NamedTuple):
    """Names a reader, with the times of the first and last impression that are not a person's."""

    reader: int
    first: float
    last: float
    reason: str


class _Units(NamedTuple):
    """Sums some impressions for each of the (units,) groups in which they are judged together."""

    unit: np.ndarray  # of each impression
    shown: np.ndarray
    clicks: np.ndarray
    log_odds: np.ndarray  # of the mean predicted click rate, rounded so that few distinct units are left

    @classmethod
    def of(cls, traffic: Traffic, rows: np.ndarray, *keys: np.ndarray) -> "_Units":
        unit = grouped(*(key[rows] for key in keys))
        clicked, predicted = traffic.clicks[rows] >= 1, traffic.predicted[rows]
        predicted = np.where(predicted > 0, predicted, clicked.mean())
        shown = np.bincount(unit)
        log_odds = logit((np.bincount(unit, predicted) / shown).clip(1e-4, 0.99))
        return cls(unit, shown, np.bincount(unit, clicked), np.round(4 * log_odds) / 4)


def robots(traffic: Traffic, counted: np.ndarray) -> list[Robot]:
    """Return the robots among the impressions of an (n,) mask. One reader can be listed for several periods."""
    if not traffic.has_crowd:
        return []
    counted = counted & (traffic.reader >= 0)
    found: list[Robot] = []
    for test in (_beyond_limits, _open_every_link, _swarms, _promoters):
        for rows, reason in test(traffic, np.flatnonzero(counted)) if counted.any() else ():
            if counted[rows].any():
                first, last = traffic.time[rows[[0, -1]]].tolist()
                found.append(Robot(traffic.reader.item(rows[0]), first, last, reason))
                counted[rows] = False
    return found


def _beyond_limits(traffic: Traffic, rows: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """Yield the whole day of each reader who has passed a limit."""
    days, reasons = grouped(traffic.reader[rows], traffic.day[rows]), dict[int, str]()
    for limit in LIMITS:
        events = np.flatnonzero(traffic.clicks[rows] > 0 if limit.of_clicks else traffic.position[rows] == 1)
        if np.bincount(days[events], minlength=1).max() < limit.least:
            continue
        keys = [traffic.period(limit.seconds), *[traffic.article] * limit.by_article]
        counts = np.bincount(unit := grouped(days[events], *(key[rows[events]] for key in keys)))
        day_of = np.zeros(len(counts), int)
        day_of[unit] = days[events]
        # Each reader's day has one vote in the median, and most have no click at all.
        most = np.zeros(days.max() + 1, int)
        np.maximum.at(most, day_of, counts)
        for day in np.flatnonzero(most >= max(limit.least, BEYOND_THE_CROWD * np.median(most))).tolist():
            reasons.setdefault(day, limit.wording.format(most[day]))
    found = sorted(reasons)
    yield from zip(_rows_of(rows, days, np.array(found, int)), map(reasons.__getitem__, found), strict=True)


def _open_every_link(traffic: Traffic, rows: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """Yield each reader's day that is by itself enough to show a robot."""
    units = _Units.of(traffic, rows, traffic.reader, traffic.day)
    suspects = np.flatnonzero((units.shown >= LONE_IMPRESSIONS) & (units.clicks >= 0.8 * units.shown))
    if not len(suspects):
        return
    # If the model rates everyone too low, as it may at first, then the crowd says by how much.
    shift = max(logit((units.clicks / units.shown).mean().clip(1e-4, 0.99)) - units.log_odds.mean(), 0)
    shown, clicks = units.shown[suspects], units.clicks[suspects]
    ratio = _likelihood_ratios(shown, clicks, units.log_odds[suspects], _SHIFTS[:1] + shift)[0]
    sure = suspects[expit(ratio + logit(LONE_SHARE)) >= SURE]
    for unit, own in zip(sure, _rows_of(rows, units.unit, sure), strict=True):
        yield own, f"clicked {units.clicks[unit]:,.0f} of {units.shown[unit]:,} impressions"


def _swarms(traffic: Traffic, rows: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """Yield the visits that opened every link, where a placement had far more of them in an hour than people give.

    That is how a mail scanner looks, and a crawler that takes a new id for each page.
    """
    keys = traffic.labels["placement"][1], traffic.period(SWARM_SECONDS)
    units = _Units.of(traffic, rows, *keys, traffic.reader)
    whole = (units.shown > 1) & (units.clicks == units.shown)
    # Where nobody clicks only a part of a slate, to click all of it is what people do.
    if min(whole.sum(), np.count_nonzero((units.clicks > 0) & (units.clicks < units.shown))) < SWARM_READERS:
        return
    group = np.zeros(len(whole), int)
    group[units.unit] = grouped(*(key[rows] for key in keys))
    sure = np.zeros(len(whole), bool)
    for suspected in np.flatnonzero(np.bincount(group, whole) >= SWARM_READERS):
        members = np.arange(*np.searchsorted(group, [suspected, suspected + 1]))  # units are in order of group
        sure[members] = whole[members] & (_in_a_swarm(*(one[members] for one in units[1:])) >= SURE)
    for own in _rows_of(rows, units.unit, np.flatnonzero(sure)):
        yield own, "opened every link, as many others did in that hour"


def _promoters(traffic: Traffic, rows: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    """Yield the readers who narrowed the choice to an article and nearly all clicked it, where others hardly do."""
    if not len(rows := rows[traffic.position[rows] == 1]):  # so that like is compared with like
        return
    units, article = _Units.of(traffic, rows, traffic.narrowed_to, traffic.article), traffic.article[rows]
    clicked, narrowed = traffic.clicks[rows] >= 1, np.bincount(units.unit, traffic.narrowed_to[rows] >= 0) > 0
    suspects = np.flatnonzero(narrowed & (units.clicks >= np.maximum(LONE_IMPRESSIONS, 0.9 * units.shown)))
    shown, clicks = np.bincount(article), np.bincount(article, clicked)
    for unit, own in zip(suspects, _rows_of(rows, units.unit, suspects), strict=True):
        both = np.array([clicks[traffic.article[own[0]]], shown[traffic.article[own[0]]]])
        theirs = np.array([units.clicks[unit], units.shown[unit]])
        others = both - theirs
        evidence = _binomial_fit(*theirs) + _binomial_fit(*others) - _binomial_fit(*both)
        if evidence >= SWARM_EVIDENCE and others[0] <= others[1] / 4:
            readers, reader = np.unique(traffic.reader[own], return_inverse=True)
            for one in _rows_of(own, reader, np.arange(len(readers))):
                yield one, "asked for one article and clicked it, as many others did"


def _binomial_fit(clicks: float, shown: float) -> float:
    return float(xlogy(clicks, clicks) + xlogy(shown - clicks, shown - clicks) - xlogy(shown, shown))


def _in_a_swarm(shown: np.ndarray, clicks: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Return each unit's probability of being a robot, with the share of robots fitted by maximum likelihood."""
    kind = grouped(shown, clicks.astype(int), (4 * log_odds).astype(int) + 100)
    first, counts = np.unique(kind, return_index=True, return_counts=True)[1:]
    ratios = _likelihood_ratios(shown[first], clicks[first], log_odds[first], _SHIFTS)
    with np.errstate(divide="ignore"):
        fits = np.logaddexp(np.log(_SHARES)[:, None, None], np.log1p(-_SHARES)[:, None, None] - ratios) @ counts
    share, shift = np.unravel_index(fits.argmax(), fits.shape)
    if fits.max() - fits[0].max() < SWARM_EVIDENCE:
        return np.zeros(len(shown))
    return np.asarray(expit(ratios[shift] + logit(_SHARES[share])))[kind]


def _likelihood_ratios(shown: np.ndarray, clicks: np.ndarray, log_odds: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Return the (shifts, units) logs of how much likelier each unit's clicks are for a robot than for a person."""
    typical = (log_odds + shifts[:, None])[..., None]
    own = np.minimum(typical + KEENNESS * _NODES, np.maximum(typical + KEENNESS, logit(KEENEST_RATE)))
    person = clicks[:, None] * own - shown[:, None] * np.logaddexp(0, own) + np.log(_NODE_WEIGHTS / _NODE_WEIGHTS.sum())
    return clicks * np.log(ROBOT_RATE) + (shown - clicks) * np.log1p(-ROBOT_RATE) - np.logaddexp.reduce(person, axis=-1)


def _rows_of(rows: np.ndarray, unit: np.ndarray, wanted: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each of some sorted units, in order of time."""
    inside = np.flatnonzero(np.isin(unit, wanted))
    inside = inside[np.argsort(unit[inside], kind="stable")]
    return np.split(rows[inside], np.searchsorted(unit[inside], wanted))[1:]
