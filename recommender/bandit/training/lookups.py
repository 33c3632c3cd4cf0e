"""Events name profiles and articles by number. This is how the code that learns from them looks those up."""

from collections.abc import Sequence
from typing import Protocol

from recommender.bandit.features.attributes import Attributes


class Lookups(Protocol):
    """A source that says what the numbers in events stand for."""

    def profiles(self, ids: list[int]) -> Sequence[Attributes]:
        """Return the visitor attributes of each profile."""

    def articles(self, versions: list[int]) -> Sequence[tuple[str, Attributes]]:
        """Return the id and the attributes of each article version."""
