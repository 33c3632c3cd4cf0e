"""Sums impressions and clicks into the rows of the tallies.

| Report   | Period | Labels                                                                               |
|----------|--------|--------------------------------------------------------------------------------------|
| daily    | day    | placement, category, source                                                          |
| timeline | minute | uniform, policy or other                                                             |
| audience | day    | a visitor attribute's name, its value, the article's category; of recommended slates |
| sample   | day    | the same, of random slates                                                           |
| article  | day    | the article's id                                                                     |
| variant  | day    | the article's id, the variant's id                                                   |
| cohort   | day    | the same, and the cohort; with each impression's weight in learning                  |

`audience`, `sample` and `article` are also kept by the hour, for the last day.

`daily` counts what the view `daily_ctr` does, and a click there is any reward above 0. The others count the rows of the
view `counted_log`, whose `traffic` is the timeline's label.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from recommender.bandit.features.attributes import VISITOR_COLUMNS
from recommender.bandit.training.learning_step import CHUNK
from recommender.runtime.clock import DAY, HOUR, MINUTE
from recommender.runtime.workers import Threads
from recommender.store.engine.database import Database
from recommender.store.erasure.terms import LABEL_LENGTH
from recommender.store.log import rows
from recommender.store.log.batches import Batches
from recommender.store.log.labels import Labelled, labeller, variant_ids
from recommender.store.tables import arms

BY_SEGMENT = ("audience", "sample")
HOURLY = tuple(f"hourly {one}" for one in (*BY_SEGMENT, "article"))
# Each report, with the length of its periods.
PERIODS = dict.fromkeys(("daily", *BY_SEGMENT, "article", "variant", "cohort"), DAY)
PERIODS |= {"timeline": MINUTE} | dict.fromkeys(HOURLY, HOUR)
KINDS = np.array(["other", "policy", "uniform"], object)

_COLUMNS = ("batch", "profile", "article_version", "learn", "is_uniform", "chosen", "excluded", "predicted_ctr")
_VARIANT_COLUMNS = ("variant_number", "variant_cohort", "weight")


class TallyKey(NamedTuple):
    """Names one row of the tallies. What its three labels stand for depends on the report."""

    report: str
    period: int  # counted from 1970
    first: str
    second: str = ""
    third: str = ""


class Totals(NamedTuple):
    """Holds the sums of one row of the tallies, or of several. All but the first have the impressions' weights."""

    impressions: int = 0
    clicks: float = 0  # the rewards above 0
    losses: float = 0  # the sizes of those below
    weights: float = 0
    predicted: float = 0  # the clicks that the model expected

    def plus(self, other: "Totals") -> "Totals":
        """Return the sums of both."""
        return Totals._make(map(add, self, other))


Sums = dict[TallyKey, Totals]
Row = tuple[TallyKey, Totals]


def count(database: Database, counted: Batches, reports: Collection[str] = PERIODS, first_hour: int = 0) -> Sums:
    """Return the sums of some batches for these reports. The hourly ones begin at `first_hour`."""
    with database.read() as session:
        controls = session.run(sa.select(arms.c.id).filter_by(policy="newest")).scalars().all()
    sums, of_piece = Sums(), partial(_count, database, reports, list(controls), first_hour * HOUR)
    for piece in Threads().map(of_piece, counted.pieces(CHUNK)):
        for key, totals in piece:
            sums[key] = sums[key].plus(totals) if key in sums else totals
    return sums


def _count(
    database: Database, reports: Collection[str], controls: list[int], hourly_from: int, piece: Batches
) -> list[Row]:
    """Return the rows of sums for one piece of the log. `controls` are the ids of the control arms."""
    subjects = {one.removeprefix("hourly ") for one in reports}
    events = rows.events(database, piece, _COLUMNS + _VARIANT_COLUMNS * ("variant" in reports), every=True)
    if events["excluded"].any():
        events = {name: column[events["excluded"] == 0] for name, column in events.items()}
    batch, is_shown, rewards, learnt = events["batch"], events["is_shown"], events["reward"], events["learn"] == 1
    chosen = (events["chosen"] == 1) & ~np.isin(piece.arms, controls)[batch]
    visitor = labeller(database, "profiles", events["profile"], LABEL_LENGTH)
    article = labeller(database, "article_versions", events["article_version"], LABEL_LENGTH)
    ones = np.ones(len(batch))

    def report(subject: str, wanted: np.ndarray, *labels: Labelled, weights: np.ndarray = ones) -> Iterator[Row]:
        if subject in reports:
            yield from summed(subject, wanted, labels, weights)
        if f"hourly {subject}" in reports:
            yield from summed(f"hourly {subject}", wanted & (piece.seconds >= hourly_from)[batch], labels, weights)

    def summed(name: str, wanted: np.ndarray, labels: Sequence[Labelled], weights: np.ndarray) -> Iterator[Row]:
        distinct, index = np.unique(piece.seconds // PERIODS[name], return_inverse=True)
        parts = [(distinct, index[batch]), *labels]
        shape = [max(len(names), 1) for names, _ in parts]
        cells, cell = np.unique(np.ravel_multi_index([one[wanted] for _, one in parts], shape), return_inverse=True)
        shown, weight, predicted = is_shown[wanted], weights[wanted], events["predicted_ctr"][wanted]
        earned = (rewards[wanted] > 0) * weight if name == "daily" else rewards[wanted] * weight
        amounts = earned.clip(0), (-earned).clip(0), shown * weight, shown * weight * predicted
        sums = [np.bincount(cell[shown], minlength=len(cells)), *(np.bincount(cell, one) for one in amounts)]
        found = [names[one].tolist() for (names, _), one in zip(parts, np.unravel_index(cells, shape), strict=True)]
        return zip(map(partial(TallyKey, name), *found), map(Totals, *(one.tolist() for one in sums)), strict=True)

    kind = chosen * (1 + events["is_uniform"])
    found = [*report("timeline", learnt, (KINDS, kind))]
    if "daily" in subjects:
        found += report("daily", ones > 0, visitor("placement"), article("category"), article("source"))
    if "article" in subjects:
        found += report("article", learnt, article("article_id"))
    for attribute in VISITOR_COLUMNS if "audience" in subjects else ():
        labels = (np.array([attribute]), np.zeros(len(batch), int)), visitor(attribute), article("category")
        for number, subject in enumerate(BY_SEGMENT, 1):
            found += report(subject, learnt & (kind == number), *labels)
    if "variant" in subjects and (tested := learnt & (events["variant_number"] > 0)).any():
        variant = article("article_id"), variant_ids(database, events["article_version"], events["variant_number"])
        cohorts, cohort = np.unique(events["variant_cohort"], return_inverse=True)
        found += report("variant", tested, *variant)
        found += report("cohort", tested, *variant, (cohorts.astype(str), cohort), weights=events["weight"])
    return found
