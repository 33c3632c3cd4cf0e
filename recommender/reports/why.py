"""Explain why a reader gets an article.

This reads the snapshot's scorers, and never uses its choosers to choose, because they belong to the writer thread.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from recommender.bandit.features.attributes import VISITOR_COLUMNS, Attributes
from recommender.bandit.features.pool import Pool
from recommender.bandit.models import shares
from recommender.bandit.models.shares import Shares
from recommender.errors import InvalidInput, NotFound, quoted
from recommender.reports.winners import MOST_ARTICLES, Heading
from recommender.serving.selector import Selector
from recommender.serving.snapshot import Snapshot

MOST_FIELDS, MOST_SUGGESTIONS = 10, 200


@dataclass(frozen=True)
class Prediction:
    """A prediction is an article's expected click rate for one reader, and its rank among the live articles."""

    article: Heading
    rank: int
    value: float
    ctr: float
    bounds: tuple[float, float] | None


@dataclass(frozen=True)
class ServedSummary:
    """This describes what a worker serves: the site's lineage, or during an experiment one arm's."""

    policy: str
    version: int
    arm: str | None
    arms: list[str]
    fields: dict[str, list[str]]  # visitor attributes to try, with values that it knows


@dataclass(frozen=True)
class Explanation:
    """An explanation lists a reader's best articles, and splits one article's score between its features."""

    best: list[Prediction]  # by click rate times value
    chosen: Prediction | None  # None if no article is live
    shares: Shares | None  # None if the model has no features
    unknown: list[str]  # the visitor's values that have no effect
    live: int


def model(snapshot: Snapshot, arm: str | None) -> ServedSummary:
    """Describe an arm's model, and suggest visitor attributes that it knows."""
    arms = [one.name for one in snapshot.state.experiment.arms] if snapshot.state.experiment else []
    selector = _selector(snapshot, arm)
    known = selector.served.model.space.context.attributes
    fields = {
        name: sorted(islice((one for one in attribute.features if not one.startswith("\0")), MOST_SUGGESTIONS))
        for name, attribute in islice(known.items(), MOST_FIELDS)
    }
    name = arms[snapshot.selectors.index(selector)] if arms else None
    fields = fields or {attribute: [] for attribute in VISITOR_COLUMNS}
    return ServedSummary(selector.served.lineage.policy_name, selector.served.model_version, name, arms, fields)


def explain(
    snapshot: Snapshot, now: float, arm: str | None, visitor: Attributes, article_id: str | None
) -> Explanation:
    """Rank the live articles for a reader, and explain the score of `article_id`, by default that of the best."""
    selector = _selector(snapshot, arm)
    pool = selector.pool  # whose values include what a click is worth under the objective
    served, encoded = selector.served, selector.chooser.visitor(visitor)
    rates = selector.chooser.scorer.click_rates(encoded)
    order = np.argsort(-rates * pool.values, kind="stable")
    order = order[~np.isin(order, pool.columns_of(snapshot.expired(now)))]
    ranks = list(range(min(len(order), MOST_ARTICLES)))
    if article_id is not None:
        if not (asked := np.flatnonzero(np.isin(order, pool.columns_of([article_id]))).tolist()):
            raise NotFound(f"{quoted(article_id)} is unknown, blocked or not live", "article")
        ranks += asked
    unknown = shares.unknown(served.model.space.context, visitor)
    if not ranks:
        return Explanation([], None, None, unknown, 0)

    columns = order[ranks]
    ids, attributes = [pool.ids[one] for one in columns], [pool.attributes[one] for one in columns]
    signals = None if selector.pool.signals is None else selector.pool.signals[columns]
    few = Pool(ids, attributes, pool.values[columns], pool.age_seconds[columns], signals)
    scorer = served.policy.scorer(served.model, few)
    bounds = shares.bounds(scorer, len(columns), encoded)
    predictions = [
        Prediction(
            Heading.of(snapshot.articles[column].version),
            rank + 1,
            float(pool.values[column]),
            float(rates[column]),
            None if bounds is None else tuple(bounds[index].tolist()),
        )
        for index, (rank, column) in enumerate(zip(ranks, columns, strict=True))
    ]
    chosen = 0 if article_id is None else len(predictions) - 1
    parts = shares.shares(served.model, scorer, chosen, visitor)
    return Explanation(predictions[: chosen or None], predictions[chosen], parts, unknown, len(order))


def _selector(snapshot: Snapshot, arm: str | None) -> Selector:
    """Return the arm's selector, by default the first whose policy learns."""
    if arm is None or not snapshot.state.experiment:
        return next((one for one in snapshot.selectors if one.served.policy.heeds_clicks), snapshot.selectors[0])
    for one, selector in zip(snapshot.state.experiment.arms, snapshot.selectors, strict=True):
        if one.name == arm:
            return selector
    raise InvalidInput(f"the running experiment has no arm {quoted(arm)}", "arm")
