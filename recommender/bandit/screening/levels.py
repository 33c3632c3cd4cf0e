"""Tells a broken measurement from a change of taste, and follows it until it ends or proves to be the new level.

Tastes move some articles up and others down. A broken tracker or a flood of robots moves all of a segment's at once.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from recommender.bandit.screening.traffic import Traffic, grouped

FALL, RISE = 0.5, 2.5  # ratios to the usual click rate, between which nothing is held
DEAD = 0.06  # a ratio that no change of taste explains
EVIDENCE, RECOVERY_EVIDENCE = 10.0, 8.0  # logs of likelihood ratios
LASTING_SECONDS = 6 * 3600  # after which a change is the new level
USUAL_CLICKS = 200  # the usual rate is that of the impressions before a change that were to have so many
FEWEST_ARTICLES = 4  # in effect, for a fall to be one across all articles
UNEVEN, CLEARLY_UNEVEN = 1.5, 3.0  # standard errors by which the articles' falls differ, if tastes have moved
IMPLAUSIBLE_RATE = 0.5  # if it is also twice that of the site's best article

FAMILIES = (
    *((), ("device",), ("placement",), ("gender",), ("age_band",), ("region",), ("device", "placement")),
    *(("gender", "age_band", "device", "region", "placement"), ("article_id",)),
)
_RATIOS = (0.02, 0.25, 4.0, 20.0)  # the changes that the scan looks for
_SLOTS, _MOST_SUSPECTS = 256, 24
_PRIOR_CLICKS, _UNKNOWN_CLICKS = 3.0, 0.25


class Change(NamedTuple):
    """Describes a change in a segment's click rate. An empty segment is the whole site."""

    segment: Mapping[str, str]
    since: float
    until: float | None
    usual: float  # the click rate before
    level: float  # the odds of a click since, as a ratio to the usual odds
    lasting: bool = False


class _Suspect(NamedTuple):
    evidence: float
    segment: dict[str, str]
    start: int  # the first row, and the one after the last
    end: int
    falls: bool


class Levels:
    """Judges the click rates of some traffic, given (n,) weights that are 0 for what is left out."""

    def __init__(self, traffic: Traffic, weights: np.ndarray) -> None:
        self._traffic = traffic
        weights = weights * (traffic.predicted > 0) * (traffic.due > 0)
        self._shown, self._clicks = weights * traffic.due, weights * traffic.clicks
        self._predicted = self._shown * traffic.predicted

    def find(self, held: np.ndarray, judged: np.ndarray) -> Change | None:
        """Return the plainest change outside two (n,) masks. Rows that are `judged` still show what is usual."""
        suspects = sorted(self._scan(~held & ~judged), key=lambda one: -one.evidence)
        for _, segment, start, end, falls in suspects[:_MOST_SUSPECTS]:
            inside = self._inside(segment) & ~held
            rows = start + np.flatnonzero((inside & ~judged)[start:end])
            usual = self._usual(np.flatnonzero(inside[:start]), rows, falls)
            if self._is_broken(rows, usual, falls, only_if_implausible="article_id" in segment):
                return Change(segment, self._traffic.time.item(rows[0]), None, usual, self._level(rows, usual))
        return None

    def review(self, change: Change, held: np.ndarray) -> Change | None:
        """Return a change as it stands outside an (n,) mask, or None if the measurement has turned out to be sound."""
        time, falls = self._traffic.time, change.level < 1
        until = np.inf if change.until is None else change.until
        rows = np.flatnonzero(self._inside(change.segment) & ~held & (time >= change.since) & (time < until))
        if not len(rows):
            return change
        seen_whole = time[0] < change.since and not change.lasting
        clicks, expected = self._clicks[rows], change.usual * self._shown[rows]
        if seen_whole and falls and self._was_sound(rows, change.usual):
            return None
        if change.until is not None:
            return change
        ratio = float(np.clip(change.level, *((_RATIOS[0], _RATIOS[1]) if falls else (_RATIOS[2], _RATIOS[3]))))
        starts = np.flatnonzero(np.diff(time[rows], prepend=-np.inf))
        returned = np.cumsum(-_evidence(clicks, expected, ratio)[::-1])[::-1][starts]
        if returned.max() >= RECOVERY_EVIDENCE:
            end = time.item(rows[starts[returned.argmax()]])
            return change._replace(until=end, lasting=False) if end > change.since else None
        if change.lasting or expected.sum() + clicks.sum() < EVIDENCE:
            return change
        # What may be the start of a recovery gets the time to show it.
        lasting = time[rows[-1]] - change.since >= LASTING_SECONDS and returned.max() < RECOVERY_EVIDENCE / 2
        return change._replace(level=self._level(rows, change.usual), lasting=bool(lasting))

    def _scan(self, wanted: np.ndarray) -> Iterator[_Suspect]:
        """Yield for each segment the stretches whose clicks are far from those predicted, by cumulative sums."""
        time, labels = self._traffic.time, self._traffic.labels
        if not len(rows := np.flatnonzero(wanted & (self._shown > 0))):
            return
        starts = np.unique(np.searchsorted(time, time[rows[:: -(-len(rows) // _SLOTS)]]))
        slot, edges = np.searchsorted(starts, rows, "right") - 1, [*starts.tolist(), len(time)]
        clicks, predicted, seen = self._clicks[rows], self._predicted[rows], set[int]()
        for family in FAMILIES:
            codes = [labels[name][1][rows] for name in family] or [0 * rows]
            group = grouped(*codes) if len(codes) > 1 else codes[0]
            large = np.flatnonzero(np.maximum(np.bincount(group, predicted), np.bincount(group, clicks)) >= EVIDENCE)
            among = np.isin(group, large)
            cell, shape = np.searchsorted(large, group[among]) * len(starts) + slot[among], (len(large), len(starts))
            sums = [np.bincount(cell, one[among], shape[0] * shape[1]).reshape(shape) for one in (clicks, predicted)]
            for ratio in _RATIOS:
                running = np.pad(np.cumsum(_evidence(*sums, ratio), axis=1), ((0, 0), (1, 0)))
                gains = running - np.minimum.accumulate(running, axis=1)
                for index in np.flatnonzero(gains.max(axis=1, initial=0) >= EVIDENCE):
                    members = np.flatnonzero(group == large[index])
                    end = int(gains[index].argmax())
                    start = int(running[index, : end + 1].argmin())
                    # A family can repeat a segment of an earlier one, which has the shorter name.
                    if (key := hash((members.tobytes(), ratio))) not in seen:
                        seen.add(key)
                        segment = {name: str(labels[name][0][labels[name][1][rows[members[0]]]]) for name in family}
                        yield _Suspect(gains[index, end], segment, edges[start], edges[end], ratio < 1)

    def _inside(self, segment: Mapping[str, str]) -> np.ndarray:
        inside = self._shown > 0
        for name, value in segment.items():
            inside &= self._traffic.has(name, value)
        return inside

    def _usual(self, earlier: np.ndarray, rows: np.ndarray, falls: bool) -> float:
        """Return the click rate to expect of some rows: the model's or the segment's lately, whichever is nearer.

        So neither a slow swing nor a model that is always off looks like a change.
        """
        predicted = self._predicted[rows].sum() / self._shown[rows].sum()
        latest = earlier[::-1][np.cumsum(self._predicted[earlier][::-1]) <= USUAL_CLICKS]
        lately = (self._clicks[latest].sum() + _PRIOR_CLICKS) / (self._shown[latest].sum() + _PRIOR_CLICKS / predicted)
        return float((min if falls else max)(predicted, lately))

    def _level(self, rows: np.ndarray, usual: float) -> float:
        rate = min((self._clicks[rows].sum() + 0.5) / (self._shown[rows].sum() + 1), 0.99)
        return float(max(rate / (1 - rate) * (1 - min(usual, 0.99)) / usual, _RATIOS[0]))

    def _by_article(self, rows: np.ndarray, usual: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each article's clicks in some rows, those usual, and those predicted for it before the rows."""
        article, size = self._traffic.article, len(self._traffic.labels["article_id"][0])
        clicks, predicted = (np.bincount(article[rows], one[rows], size) for one in (self._clicks, self._predicted))
        before = slice(np.searchsorted(self._traffic.time, self._traffic.time[rows[0]]))
        known = np.bincount(article[before], self._predicted[before], size) + _UNKNOWN_CLICKS
        return clicks, predicted * (usual * self._shown[rows].sum() / predicted.sum()), known

    def _is_broken(self, rows: np.ndarray, usual: float, falls: bool, only_if_implausible: bool) -> bool:
        clicks, expected, known = self._by_article(rows, usual)
        # Nobody knows what to expect of a new article. These are Mantel and Haenszel's weights.
        trust = known / (known + np.maximum(expected, clicks * (not falls) / RISE))
        seen, bound = float(trust @ clicks), float(trust @ expected) * (FALL if falls else RISE)
        if (seen < bound) != falls or xlogy(seen, seen / bound) - seen + bound < EVIDENCE:
            return False
        if not falls:
            spread = _effective_number((clicks - expected).clip(0)) >= FEWEST_ARTICLES - 1
            return (spread and not only_if_implausible) or self._is_implausible(rows)
        if only_if_implausible:
            return False
        even = _effective_number(expected) >= FEWEST_ARTICLES and _unevenness(clicks, expected, known) < UNEVEN
        return bool(even or clicks.sum() <= DEAD / 2 * expected.sum())

    def _is_implausible(self, rows: np.ndarray) -> bool:
        """Tell whether some rows have a click rate far above that of every article before them."""
        article, before = self._traffic.article[: rows[0]], slice(rows[0])
        clicks, shown = (np.bincount(article, one[before], 1) for one in (self._clicks, self._shown))
        best = (clicks / (shown + 20)).max() if clicks.sum() >= EVIDENCE else 1
        return bool(self._clicks[rows].sum() / self._shown[rows].sum() > max(IMPLAUSIBLE_RATE, 2 * best))

    def _was_sound(self, rows: np.ndarray, usual: float) -> bool:
        """Tell whether a fall's clicks have come after all, or have turned out to be those of other tastes."""
        clicks, expected, known = self._by_article(rows, usual)
        if clicks.sum() - 2 * clicks.sum() ** 0.5 <= DEAD * expected.sum():
            return False
        few = _effective_number(expected) < FEWEST_ARTICLES - 1
        return bool(few or _unevenness(clicks, expected, known) > CLEARLY_UNEVEN or clicks.sum() > 0.8 * expected.sum())


def _evidence(clicks: np.ndarray, expected: np.ndarray, ratio: float) -> np.ndarray:
    """Return the logs of how much likelier Poisson counts are at a ratio of their expected values."""
    return np.asarray(clicks * np.log(ratio) - expected * (ratio - 1))


def _effective_number(amounts: np.ndarray) -> float:
    return float(amounts.sum() ** 2 / max(amounts @ amounts, 1e-12))


def _unevenness(clicks: np.ndarray, expected: np.ndarray, known: np.ndarray) -> float:
    """Return in standard errors how much more the articles' clicks differ than one common ratio would explain."""
    even = expected * clicks.sum() / expected.sum()
    variance = even + even**2 * (0.03 + 1 / known)
    weight = 1 / (1 + even * (0.3 + 1 / known)) ** 2  # so that no one article decides
    excess = weight @ ((clicks - even) ** 2 - variance - (clicks - even))
    return float(excess / np.sqrt(2 * (weight * variance) @ (weight * variance) + 1e-12))
