"""This module says what a simulated site must provide."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from recommender.bandit.features.attributes import Attributes
from recommender.bandit.features.pool import Pool

Size = Annotated[int, msgspec.Meta(ge=1, le=10**8)]
Spread = Annotated[float, msgspec.Meta(ge=0, le=10)]


@dataclass(frozen=True)
class Tick:
    """A tick holds the requests between two refreshes."""

    seconds: float  # since the start
    pool: Pool
    profiles: np.ndarray  # (requests,) which of the site's
    rates: np.ndarray  # (requests, offered) true click probabilities at position 1, if the article is still unread
    candidates: np.ndarray | None = None  # (requests, offered) sorted columns, unless the whole pool is offered
    readers: np.ndarray | None = None  # (requests,) who asks, each at most once, on a site whose readers come back
    views: Sequence[tuple[int, str]] = ()  # each reader and article id that was read since the last tick, unprompted
    titles: Sequence[str] = ()  # of the pool's articles, if they have any


class Site(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """A site makes requests whose true click rates are known. Its fields are its options; `requests` is the total."""

    policies: ClassVar[tuple[str, ...]]  # those compared by default
    keeps_log: ClassVar[bool] = True  # if not, nothing can be refitted or tuned

    requests: Size

    def exposures(self) -> np.ndarray:
        """Return the (count,) click probabilities of a slate's positions, relative to the first."""
        return np.ones(1)

    def profiles(self) -> list[Attributes]:
        """Return the visitor attributes of each profile."""
        return [{}]

    def ticks(self, rng: np.random.Generator) -> Iterator[Tick]:
        """Yield all the requests, one tick at a time."""
        raise NotImplementedError
