"""Tells a broken measurement from a change of taste, and follows it until it ends or proves to be the new level.

Tastes move some articles up and others down. A broken tracker or a flood of robots moves all of a segment's at once.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import rel_entr, xlogy

from recommender.bandit.models import scatter
from recommender.bandit.screening.traffic import Traffic, grouped

FALL, RISE = 0.5, 2.0  # ratios to the usual click rate, between which nothing is held
LOWEST = 0.02  # a ratio below which levels are not told apart, so that earlier clicks still count for something
DEAD = 0.06  # a ratio that no change of taste explains
EVIDENCE, RECOVERY_EVIDENCE = 10.0, 8.0  # logs of likelihood ratios
LASTING_SECONDS = 6 * 3600  # after which a change is the new level
USUAL_CLICKS = 200  # the usual rate is that of the impressions before a change that were to have so many
FEWEST_CLICKS = 20  # on the whole site before a change, for anything to be usual
FEWEST_ARTICLES = 4  # in effect, for a fall to be one across all articles
UNEVEN, CLEARLY_UNEVEN = 1.5, 3.0  # standard errors by which the articles' falls differ, if tastes have moved
FLOOD = 2.5  # times its usual traffic, relative to the other segments
IMPLAUSIBLE_RATE = 0.5  # if it is also twice that of the site's best article

FAMILIES = (
    *((), ("device",), ("placement",), ("gender",), ("age_band",), ("region",), ("device", "placement")),
    *(("gender", "age_band", "device", "region", "placement"), ("article_id",)),
)
_RATIOS = (LOWEST, 0.25, 4.0, 20.0)  # the changes that the scan looks for
_SLOTS, _MOST_SUSPECTS = 256, 24
_UNKNOWN_CLICKS = 0.25


class Change(NamedTuple):
    """Describes a change in a segment's click rate. An empty segment is the whole site."""

    segment: Mapping[str, str]
    since: float
    until: float | None
    usual: float  # the click rate before
    level: float  # the odds of a click since, as a ratio to the usual odds
    lasting: bool = False

    @property
    def rate(self) -> float:
        """Return the click rate since the change."""
        odds = self.level * self.usual / (1 - min(self.usual, 0.99))
        return odds / (1 + odds)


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
            if self._clicks[:start].sum() < FEWEST_CLICKS:
                continue
            inside = self._inside(segment) & ~held
            rows = start + np.flatnonzero((inside & ~judged)[start:end])
            usual = self._usual(np.flatnonzero(inside[:start]), rows, falls)
            if self._is_broken(segment, rows, usual, falls):
                return Change(segment, self._traffic.time.item(rows[0]), None, usual, self._level(rows, usual))
        return None

    def review(self, change: Change, held: np.ndarray) -> Change | None:
        """Return a change as it stands outside an (n,) mask, or None if the measurement has turned out to be sound."""
        time, falls = self._traffic.time, change.level < 1
        until = np.inf if change.until is None else change.until
        rows = np.flatnonzero(self._inside(change.segment) & ~held & (time >= change.since) & (time < until))
        if not len(rows):
            return change
        seen_whole = self._traffic.start < change.since and not change.lasting
        clicks, expected = self._clicks[rows], change.usual * self._shown[rows]
        if seen_whole and falls and self._was_sound(change.segment, rows, change.usual):
            return None
        if change.until is not None:
            return change
        ratio = change.rate / change.usual
        ratio = min(ratio, FALL**0.5) if falls else max(ratio, RISE**0.5)
        starts = np.flatnonzero(np.diff(time[rows], prepend=-np.inf))
        returned = np.cumsum(-_evidence(clicks, expected, ratio)[::-1])[::-1][starts]
        if returned.max() >= RECOVERY_EVIDENCE:
            end = rows[starts[returned.argmax()]]
            return (
                None
                if end == rows[0] and self._traffic.start < change.since
                else change._replace(until=time.item(end), lasting=False)
            )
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
        for family, group in self._families(rows):
            is_large = np.maximum(np.bincount(group, predicted), np.bincount(group, clicks)) >= EVIDENCE
            large = np.flatnonzero(is_large)
            # The small segments share the first row of the sums, which is dropped.
            cell, shape = (np.cumsum(is_large) * is_large)[group] * len(starts) + slot, (len(large) + 1, len(starts))
            sums = [np.bincount(cell, one, shape[0] * shape[1]).reshape(shape)[1:] for one in (clicks, predicted)]
            for ratio in _RATIOS:
                running = np.pad(np.cumsum(_evidence(sums[0], sums[1], ratio), axis=1), ((0, 0), (1, 0)))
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

    def _families(self, rows: np.ndarray) -> Iterator[tuple[tuple[str, ...], np.ndarray]]:
        """Yield each family with the number of each row's segment, unless an earlier one parts the rows alike."""
        codes = {name: index[rows] for name, (_, index) in self._traffic.labels.items()}
        varying, seen = {name for name, own in codes.items() if np.ptp(own)}, set[frozenset[str]]()
        for family in FAMILIES:
            if (key := frozenset(varying.intersection(family))) not in seen:
                seen.add(key)
                yield family, grouped(0 * rows, *(codes[name] for name in family if name in key))

    def _inside(self, segment: Mapping[str, str]) -> np.ndarray:
        inside = self._shown > 0
        for name, value in segment.items():
            inside &= self._traffic.has(name, value)
        return inside

    def _usual(self, earlier: np.ndarray, rows: np.ndarray, falls: bool) -> float:
        """Return the click rate to expect of some rows, which is the nearest of three.

        They are the model's when the rows began, the segment's lately, and the segment's in all the earlier rows. So
        no slow swing looks like a change, nor a model that is always off, nor the return to an earlier level.
        """
        first = rows[: 1 + np.searchsorted(np.cumsum(self._predicted[rows]), 2 * EVIDENCE)]
        predicted = self._predicted[first].sum() / self._shown[first].sum()
        latest = earlier[::-1][np.cumsum(self._predicted[earlier][::-1]) <= USUAL_CLICKS]
        counts = [(self._clicks[some].sum(), self._shown[some].sum()) for some in (latest, earlier)]
        rates = [max(clicks, 1) / shown for clicks, shown in counts if max(clicks, shown * predicted) >= 3]
        return float((min if falls else max)([predicted, *rates]))

    def _level(self, rows: np.ndarray, usual: float) -> float:
        rate = min((self._clicks[rows].sum() + 0.5) / (self._shown[rows].sum() + 1), 0.99)
        return float(max(rate / (1 - rate) * (1 - min(usual, 0.99)) / usual, LOWEST))

    def _by_article(self, rows: np.ndarray, usual: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each article's clicks in some rows, those usual, and how many it had or was to have before."""
        article, size = self._traffic.article, len(self._traffic.labels["article_id"][0])
        clicks, predicted = (np.bincount(article[rows], one[rows], size) for one in (self._clicks, self._predicted))
        before = slice(np.searchsorted(self._traffic.time, self._traffic.time[rows[0]]))
        had, due = (np.bincount(article[before], one[before], size) for one in (self._clicks, self._predicted))
        known = np.maximum(had, due) + _UNKNOWN_CLICKS
        return clicks, predicted * (usual * self._shown[rows].sum() / predicted.sum()), known

    def _is_broken(self, segment: Mapping[str, str], rows: np.ndarray, usual: float, falls: bool) -> bool:
        """Tell whether the clicks of a segment's rows are off by more than chance or a change of taste explains."""
        if not falls and self._is_implausible(rows, segment):
            return True
        if "article_id" in segment:
            return False
        (clicks, expected, known), flooded = self._by_article(rows, usual), self._is_flooded(segment, rows)
        # Nobody knows what to expect of a new article. These are Mantel and Haenszel's weights.
        trust = known / (known + np.maximum(expected, clicks * (not falls) / RISE))
        seen, bound = float(trust @ clicks), float(trust @ expected) * (FALL if falls else RISE) ** (1 - flooded / 2)
        if (seen < bound) != falls or xlogy(seen, seen / bound) - seen + bound < EVIDENCE:
            return False
        if flooded or clicks.sum() <= DEAD / 2 * expected.sum():
            return True
        if falls:
            many = _effective_number(expected) >= FEWEST_ARTICLES
            return many and scatter.standard_errors(clicks, expected, known) < UNEVEN
        risen = np.count_nonzero(trust * _evidence(clicks, expected, _RATIOS[2]) > 3)
        return max(float(risen), _effective_number((clicks - expected).clip(0))) >= FEWEST_ARTICLES - 1

    def _is_flooded(self, segment: Mapping[str, str], rows: np.ndarray) -> bool:
        """Tell whether a segment's share of the traffic has leapt along with its click rate, as no taste makes it."""
        inside, before = self._inside(segment), slice(rows[0])
        if self._predicted[before] @ inside[before] < EVIDENCE:
            return False
        share = self._shown[before] @ inside[before] / self._shown[before].sum()
        others = self._shown[rows[0] : rows[-1]] @ ~inside[rows[0] : rows[-1]]
        return bool(others and self._shown[rows].sum() / others >= FLOOD * share / max(1 - share, 1e-9))

    def _is_implausible(self, rows: np.ndarray, segment: Mapping[str, str]) -> bool:
        """Tell whether some rows, of a segment that is not new, have a click rate far above every earlier article's."""
        article, before = self._traffic.article[: rows[0]], slice(rows[0])
        clicks, shown = (np.bincount(article, one[before], 1) for one in (self._clicks, self._shown))
        if clicks.sum() < EVIDENCE or not self._inside(segment)[before].any():
            return False
        on_top = self._traffic.position[before] == 1  # which is where an article that rises will be
        best = max((clicks / (shown + 20)).max(), self._clicks[before] @ on_top / (self._shown[before] @ on_top + 1))
        bound, total = max(IMPLAUSIBLE_RATE, 2 * best), self._shown[rows].sum()
        rate = min(self._clicks[rows].sum() / total, 1)
        return bool(rate > bound and total * (rel_entr(rate, bound) + rel_entr(1 - rate, 1 - bound)) >= EVIDENCE)

    def _was_sound(self, segment: Mapping[str, str], rows: np.ndarray, usual: float) -> bool:
        """Tell whether a fall's clicks have come after all, or have turned out to be those of other tastes."""
        clicks, expected, known = self._by_article(rows, usual)
        if clicks.sum() > 0.8 * expected.sum():
            return True
        if clicks.sum() - 2 * clicks.sum() ** 0.5 <= DEAD * expected.sum() or self._is_flooded(segment, rows):
            return False
        few = _effective_number(expected) < FEWEST_ARTICLES - 1
        return few or scatter.standard_errors(clicks, expected, known) > CLEARLY_UNEVEN


def _evidence(clicks: np.ndarray, expected: np.ndarray, ratio: float) -> np.ndarray:
    """Return the logs of how much likelier Poisson counts are at a ratio of their expected values."""
    return np.asarray(clicks * np.log(ratio) - expected * (ratio - 1))


def _effective_number(amounts: np.ndarray) -> float:
    return float(amounts.sum() ** 2 / max(amounts @ amounts, 1e-12))
