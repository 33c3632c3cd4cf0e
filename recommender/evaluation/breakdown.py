"""A breakdown splits an evaluation into segments by one attribute."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recommender.bandit.features.attributes import OFFERED_ID, Attributes, as_number, attribute_name, column_values
from recommender.bandit.features.pool import Pool
from recommender.bandit.features.vocabulary import Vocabulary
from recommender.errors import InvalidInput, quoted
from recommender.evaluation.scoring import Rows, Segments
from recommender.runtime.clock import DAY, moment

MOST_SEGMENTS = 1000
NONE = "(none)"


@dataclass(frozen=True)
class Breakdown:
    """A breakdown names the attribute, says whose it is, and has the cuts between its bins if it is numeric."""

    name: str
    side: str  # visitor, article, or row for the position and the day
    cuts: list[float]

    @classmethod
    def of(cls, sent: str, profiles: Sequence[Attributes], articles: Sequence[Attributes]) -> "Breakdown":
        """Find an attribute in examples of both sides.

        `article.NAME` tells an article's attribute from a visitor's of that name.
        """
        name = attribute_name(sent)
        name = "age_band" if name == "age" else name
        for side, examples, own in (("visitor", profiles, name), ("article", articles, name.removeprefix("article."))):
            if having := [one for one in examples if own in one]:
                vocabulary = Vocabulary(MOST_SEGMENTS, 0, [], bins=4, only=[own])
                vocabulary.extend(having, [1] * len(having))
                return cls(own, side, vocabulary.attributes[own].cuts)
        if name in ("position", "day", "article_id"):
            return cls(name, "article" if name == "article_id" else "row", [])
        known = sorted({name for one in (*profiles, *articles) for name in one} - {OFFERED_ID})[:30]
        choices = ", ".join([*known, "article_id", "position", "day"])
        raise InvalidInput(f"the log has no attribute {quoted(sent)}, only {choices}", "by")

    def segments(self, rows: Rows, profiles: Sequence[Attributes], pool: Pool) -> Segments:
        """Return the segment of each row or, for an article's attribute, of each column of the pool."""
        if self.side == "row":
            column = rows.position if self.name == "position" else rows.shown_at // DAY
            values, index = np.unique(column, return_inverse=True)
            names = [str(one) if self.name == "position" else f"{moment(one * DAY):%F}" for one in values.tolist()]
        else:
            described = pool.attributes if self.side == "article" else profiles
            labels = pool.ids if self.name == "article_id" else map(self._label, described)
            numbers: dict[str, int] = {}
            index, names = np.array([numbers.setdefault(one, len(numbers)) for one in labels], int), list(numbers)
            index = index if self.side == "article" else index[np.unique(rows.profile, return_inverse=True)[1]]
        self.check(len(names))
        return Segments(names, index, self.side == "article")

    def check(self, count: int) -> None:
        """Refuse a number of segments that is too large."""
        if count > MOST_SEGMENTS:
            raise InvalidInput(f"{quoted(self.name)} has more than {MOST_SEGMENTS:,} values", "by")

    def _label(self, attributes: Attributes) -> str:
        [text] = column_values(attributes, (self.name,))
        if not self.cuts or text is None or (number := as_number(text)) is None:
            return NONE if text is None else text
        above = bisect_right(self.cuts, number)
        low, high = (f"{self.cuts[one]:.6g}" if 0 <= one < len(self.cuts) else None for one in (above - 1, above))
        return f"over {low} to {high}" if low and high else f"over {low}" if low else f"up to {high}"
