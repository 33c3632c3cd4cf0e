"""Checks the page views that callers report, and turns them into rows of readers' histories."""

from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from typing import Any, NamedTuple

from recommender import limits
from recommender.bandit.readers.history import article_key
from recommender.errors import InvalidInput
from recommender.records import EARLIEST, Read, ReadsRecorded, check_id
from recommender.runtime.validation import convert
from recommender.store.readers.reads import Row

NAMED = 20  # unknown articles whose ids a result gives


class CheckedReads(NamedTuple):
    """Holds checked reads for one transaction. Without `known`, the writer looks up which articles exist."""

    reads: Sequence[Read]
    known: Set[str] | None = None

    def article_ids(self) -> set[str]:
        """Return the ids of the articles that were read."""
        return {one.article_id for one in self.reads}

    def rows(self, known: Set[str], now: float) -> list[Row]:
        """Return the reads of known articles as they are stored. A time in the future comes from a wrong clock."""
        return [
            (one.user_id, article_key(name), name, min(one.read_at.timestamp(), now) if one.read_at else now, now, 0)
            for one in self.reads
            if (name := one.article_id) in known
        ]

    def result(self, known: Set[str], kept: bool) -> ReadsRecorded:
        """Count the reads. None is recorded unless histories are `kept`."""
        unknown = [one.article_id for one in self.reads if one.article_id not in known]
        return ReadsRecorded((len(self.reads) - len(unknown)) * kept, len(unknown), [*dict.fromkeys(unknown)][:NAMED])


def parse_read(sent: Read | Mapping[str, Any]) -> Read:
    """Return a read that is safe to store. Raise `InvalidInput` naming the field."""
    read = convert(sent, Read)
    _check([read])
    return read


def parse_all(sent: object) -> list[Read] | None:
    """Do as `parse_read` for a whole list at several times the speed, or return None if anything is wrong with it."""
    if isinstance(sent, list) and len(sent) <= limits.READS_PER_CALL:
        with suppress(InvalidInput):
            _check(reads := convert(sent, list[Read]))
            return reads
    return None


def _check(reads: Sequence[Read]) -> None:
    for user_id in {one.user_id for one in reads}:
        check_id(user_id, "user_id")
    for article_id in {one.article_id for one in reads}:
        check_id(article_id, "article_id")
    if any(one.read_at and one.read_at < EARLIEST for one in reads):
        raise InvalidInput(f"is before the year {EARLIEST.year}", "read_at")
