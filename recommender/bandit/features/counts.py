"""Sums events into cells. With indicator features these sums are all that a fit needs.

A *cell* is one combination of profile, article, position step, age step and personal signals.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import compress, pairwise

import numpy as np
import scipy.sparse as sp

from recommender.bandit.features.attributes import OFFERED_ID, Attributes
from recommender.bandit.features.distinct import distinct
from recommender.bandit.features.misses import sampled_misses
from recommender.bandit.features.space import AGE_STEPS, POSITION_STEPS, FeatureSpace, age_step, position_step
from recommender.bandit.features.vocabulary import indicator_matrix, rows_of

_STEP_BITS, _PROFILE_BITS = 5, 27
CELL_FIELDS = ("profile", "article", "position_step", "age_step", "impressions", "rewards", "signals")
_CELLS_BEFORE_MERGING = 4_000_000
# A fit takes about 550 bytes for a cell, and twice that for one with signals, which counts as two.
MOST_CELLS = 4_000_000
_REMEMBERED_PROFILES = 1_000_000


@dataclass(frozen=True)
class Events:
    """Holds impressions and clicks, one to a row.

    A click is a row with a reward and no impression, so it can come late.
    """

    profile: np.ndarray
    article_version: np.ndarray  # a higher number is a later version of an article
    position: np.ndarray
    age_seconds: np.ndarray
    impressions: np.ndarray
    rewards: np.ndarray
    signals: np.ndarray = field(default_factory=partial(np.zeros, 0, np.int64))  # as codes; by default all are 0

    def __post_init__(self) -> None:
        if not len(self.signals):
            object.__setattr__(self, "signals", np.zeros(len(self.profile), np.int64))

    def __getitem__(self, which: np.ndarray | slice) -> "Events":
        return Events(*(getattr(self, one.name)[which] for one in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["Events"]) -> "Events":
        """Return the events of all the parts, in order."""
        return cls(*(np.concatenate([getattr(part, one.name) for part in parts]) for one in fields(cls)))

    def weighted(self, weight: np.ndarray | float, odds: np.ndarray | float = 1.0) -> "Events":
        """Return the events times a weight, and without a factor that their occasion put on the odds of a click.

        Multiplying the misses by that factor is the same to a logistic model as a term in its utility, and needs no
        more cells. Either argument can have a value for each event.
        """
        clicks = self.rewards.clip(0)
        impressions = self.impressions * odds + clicks * (1 - odds)
        return replace(self, impressions=impressions * weight, rewards=self.rewards * weight)

    def summed(self) -> "Events":
        """Return the same evidence in one row for each cell, in order of profile."""
        profiles, profile = distinct(self.profile)
        versions, version = distinct(self.article_version)
        cell, *sums = _summed(_cell(profile, version, self), self.impressions, self.rewards, self.signals)
        profile, version, position, age = _parts(cell)
        steps = np.append(1, POSITION_STEPS)[position], np.append(0, AGE_STEPS).astype(np.int64)[age]
        return Events(profiles[profile], versions[version], *steps, *sums)


NO_EVENTS = Events(*np.zeros((7, 0), np.int64))


@dataclass(frozen=True)
class Counts:
    """Holds summed evidence. Every array has one entry for each cell, in order of article."""

    space: FeatureSpace
    profiles: sp.csr_array  # (distinct visitors, context features), the constant included
    profile: np.ndarray  # a row of `profiles`
    article: np.ndarray  # an article number of `space`
    position_step: np.ndarray
    age_step: np.ndarray
    impressions: np.ndarray
    rewards: np.ndarray
    signals: np.ndarray
    clipped: bool = field(default=False, kw_only=True)  # some rewards were below 0, for which the space has no scale

    def __len__(self) -> int:
        return len(self.profile)


class Tally:
    """Sums chunks of events into cells. It extends `space`, which it owns.

    Past `MOST_CELLS` it keeps a sample of the misses. If even those are too many it is `full`, and should get no more.
    """

    def __init__(
        self,
        space: FeatureSpace,
        profiles: Callable[[list[int]], Sequence[Attributes]],
        articles: Callable[[list[int]], Sequence[tuple[str, Attributes]]],
    ) -> None:
        self._space, self._read_profiles, self._read_articles = space, profiles, articles
        self._visitors: dict[tuple[int, ...], int] = {}
        self._profile_rows: dict[int, int] = {}
        self._version_numbers: dict[int, int] = {}
        self._latest: dict[int, tuple[int, tuple[int, ...]]] = {}  # article number -> its version and features
        self._inline: set[int] = set()
        self._fresh, self.full = not space.article_numbers, False
        self._parts = [(np.zeros(0, np.int64), np.zeros(0), np.zeros(0), np.zeros(0, np.int64))]

    def add(self, events: Events) -> None:
        """Add a chunk of events, and give features to the values that are new in it."""
        cell = _cell(self._articles(events), self._profiles(events), events)
        self._parts.append(_summed(cell, events.impressions, events.rewards, events.signals))
        if sum(len(part[0]) for part in self._parts[1:]) > _CELLS_BEFORE_MERGING:
            self._merge()

    def counts(self) -> Counts:
        """Return the sums so far, and record in the space each article's latest features."""
        self._merge()
        [(cell, impressions, rewards, signals)] = self._parts
        impressions = impressions.clip(0)  # A late click takes back a miss that an earlier fit has had.
        space = self._space
        rows = np.arange(len(space.article_numbers))
        changed = indicator_matrix([features for _, features in self._latest.values()], len(space.article.owners))
        space.article_features.resize((len(rows), changed.shape[1]))
        rows[list(self._latest)] = len(rows) + np.arange(len(self._latest))
        space.article_features = sp.vstack([space.article_features, changed], format="csr")[rows]
        article, profile, position, age = _parts(cell)
        profiles = indicator_matrix(list(self._visitors), len(space.context.owners))
        clipped = False
        if self._inline:
            inline = np.isin(article, list(self._inline))
            negative = bool((rewards[inline] < 0).any())
            space.signed |= negative and self._fresh
            clipped = negative and not space.signed
            rewards = np.where(inline, (rewards + impressions) / 2 if space.signed else rewards.clip(0), rewards)
        return Counts(space, profiles, profile, article, position, age, impressions, rewards, signals, clipped=clipped)

    def _merge(self) -> None:
        parts = [part for part in self._parts if len(part[0])] or self._parts[:1]
        if len(parts) > 1:
            cell, impressions, rewards, signals = map(np.concatenate, zip(*parts, strict=True))
            parts = self._parts = []  # This frees the old parts before the sort.
            parts.append(_summed(cell, impressions, rewards, signals, merging=True))
        if _size(parts[0][3]) > MOST_CELLS:
            cell, impressions, rewards, signals = parts.pop()
            kept, impressions = sampled_misses(_parts(cell)[0], impressions.clip(0), rewards)
            parts.append((self._without_idle_visitors(cell[kept]), impressions, rewards[kept], signals[kept]))
            self.full = _size(parts[0][3]) > MOST_CELLS
        self._parts = parts

    def _without_idle_visitors(self, cell: np.ndarray) -> np.ndarray:
        """Forget the visitors in none of these cells, if there are many, and return the cells with the new rows.

        Where every reader has attributes of their own, the visitors would otherwise grow with the log.
        """
        if len(self._visitors) <= _REMEMBERED_PROFILES:
            return cell
        old = _parts(cell)[1]
        used = np.bincount(old, minlength=len(self._visitors)) > 0
        self._visitors = {features: row for row, features in enumerate(compress(self._visitors, used.tolist()))}
        self._profile_rows.clear()
        return cell - (np.cumsum(~used)[old] << 2 * _STEP_BITS)

    def _profiles(self, events: Events) -> np.ndarray:
        """Return each event's row of the profile matrix."""
        # This is no evicting cache, because all the profiles of a chunk must stay until the chunk is translated.
        if len(self._profile_rows) > _REMEMBERED_PROFILES:
            self._profile_rows.clear()

        def learn(new: list[int], impressions: list[int]) -> None:
            described = self._read_profiles(new)
            self._space.context.extend(described, impressions)
            # Sorted, so that alike profiles get neighbouring rows, which evens out a systematic sample of cells.
            encoded = rows_of(self._space.context.encode_many(described)[0])
            for features, profile in sorted(zip(encoded, new, strict=True)):
                self._profile_rows[profile] = self._visitors.setdefault(features, len(self._visitors))

        return _translate(events.profile, events.impressions, self._profile_rows, learn)

    def _articles(self, events: Events) -> np.ndarray:
        """Return each event's article number."""

        def learn(new: list[int], impressions: list[int]) -> None:
            described, numbers = self._read_articles(new), self._space.article_numbers
            self._space.article.extend(attributes := [one for _, one in described], impressions)
            encoded = rows_of(self._space.article.encode_many(attributes)[0])
            for version, article, features in zip(new, described, encoded, strict=True):
                arm = self._space.arm(*article, features[1:])
                number = self._version_numbers[version] = numbers.setdefault(arm, len(numbers))
                if number not in self._latest or self._latest[number][0] < version:
                    self._latest[number] = version, features
                if OFFERED_ID in article[1]:
                    self._inline.add(number)

        return _translate(events.article_version, events.impressions, self._version_numbers, learn)


def runs(sizes: np.ndarray, chunk: int) -> list[slice]:
    """Split a sequence into consecutive runs whose sizes each add up to about `chunk`."""
    starts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // chunk, prepend=-1)).tolist()
    return [slice(start, end) for start, end in pairwise([*starts, len(sizes)])]


def _size(signals: np.ndarray) -> int:
    return len(signals) + int(np.count_nonzero(signals))


def _cell(major: np.ndarray, minor: np.ndarray, events: Events) -> np.ndarray:
    """Pack two (events,) numbers and each event's position and age steps into one sortable integer."""
    cell = major.astype(np.int64) << _PROFILE_BITS | minor
    return (cell << _STEP_BITS | position_step(events.position)) << _STEP_BITS | age_step(events.age_seconds)


def _parts(cell: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Unpack what `_cell` packed, with position and age as steps."""
    return (
        (cell >> _PROFILE_BITS + 2 * _STEP_BITS).astype(np.int32),
        (cell >> 2 * _STEP_BITS & 2**_PROFILE_BITS - 1).astype(np.int32),
        (cell >> _STEP_BITS & 2**_STEP_BITS - 1).astype(np.int8),
        (cell & 2**_STEP_BITS - 1).astype(np.int8),
    )


def _translate(
    ids: np.ndarray, impressions: np.ndarray, known: dict[int, int], learn: Callable[[list[int], list[int]], None]
) -> np.ndarray:
    """Look each id up in `known`, after `learn` has added the new ones, given their impressions."""
    values, inverse = distinct(ids)
    if new := [index for index, one in enumerate(values.tolist()) if one not in known]:
        shown = np.maximum(np.ceil(np.bincount(inverse, impressions)[new] - 1e-6), 1).astype(int)
        learn(values[new].tolist(), shown.tolist())
    return np.array([known[one] for one in values.tolist()], dtype=np.int64)[inverse]


def _summed(
    cell: np.ndarray, impressions: np.ndarray, rewards: np.ndarray, signals: np.ndarray, merging: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct cells in order, with the impressions, the rewards and the signals of each."""
    if signals.any():
        order = np.lexsort((signals, cell))
        cell, signals = cell[order], signals[order]
        starts = np.flatnonzero(np.diff(cell, prepend=-1) | np.diff(signals, prepend=0))
    else:
        order = np.argsort(cell, kind="stable" if merging else None)  # The stable sort makes use of sorted runs.
        cell = cell[order]
        starts = np.flatnonzero(np.diff(cell, prepend=-1))
    impressions, rewards = np.add.reduceat(impressions[order], starts), np.add.reduceat(rewards[order], starts)
    return cell[starts], impressions, rewards, signals[starts]
