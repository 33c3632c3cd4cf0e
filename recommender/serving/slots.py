"""A request's slots. They are filled in order, so a propensity is exact given the slots before it."""

from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import structural_rank

from recommender.bandit.features.attributes import Profile, placement_of
from recommender.bandit.features.pool import Where
from recommender.bandit.readers.matching import Match


class Filters(NamedTuple):
    """Says which articles a slot may have, whoever the reader is."""

    candidates: list[str] | None  # sorted and distinct
    where: Where
    where_not: Where
    max_age_hours: float | None
    has_url: bool = False


UNFILTERED = Filters(None, {}, {}, None)


class Slot(NamedTuple):
    """Describes one slate to choose: its profile, its length, and the articles that may be in it."""

    profile: Profile
    length: int
    filters: Filters
    exclude: Collection[str]
    name: str | None = None
    editors_slate: Sequence[str] = ()  # the caller's own choice, without repeats, which an editors' arm serves
    defer: bool = False
    related_to: str | None = None  # the article of the catalogue that the reader is looking at
    apprentice: bool = False  # serve that choice whatever the reader's arm

    @property
    def placement(self) -> str:
        """The placement that its profile names, or an empty string."""
        return placement_of(self.profile.attributes)


@dataclass(slots=True)
class SlotPlan:
    """Holds what is known of a slot before the policy fills the positions that are not `placed`."""

    slot: Slot
    unwanted: list[str]  # the articles that neither the policy nor a pin may show
    match: Match | None
    placed: dict[int, str]  # article ids by position
    own: int = 0  # how many of the first positions hold the caller's own choice


def needed_later(later: Sequence[Slot], ids: Sequence[str], taken: Set[str]) -> list[str]:
    """List the articles without which some later slot could not get one."""
    # A slot with more choices than there are slots always finds one.
    tight = [slot for slot in later if len(ids) - len(taken) - len(slot.exclude) <= len(later)]
    if not tight:
        return []
    left = set(ids) - taken
    choices = [left.difference(slot.exclude) for slot in tight]
    wanted = sorted(set().union(*choices))
    graph = sp.csc_array(np.array([[name in one for name in wanted] for one in choices], np.int8))
    return [
        name
        for index, name in enumerate(wanted)
        if len(wanted) == len(tight) or structural_rank(graph[:, np.arange(len(wanted)) != index]) < len(tight)
    ]
