"""Defines terms: the single names and values that callers send, in one form for every place that keeps them.

A term is a side, an attribute's name and one of its values. No caller's attribute has capitals, so names in capitals
stand for what is not an attribute's value: its name, an article's title, and so on.
"""

from collections.abc import Iterator, Mapping

import msgspec

from recommender.bandit.features.attributes import (
    ARTICLE_COLUMNS,
    OFFERED_ID,
    VISITOR_COLUMNS,
    Attributes,
    Value,
    column_values,
    values_of,
)
from recommender.store.catalogue import ArticleVersion
from recommender.store.log.impression_log import EligibleSet

Term = tuple[str, str, str | float]

VISITOR, ARTICLE = "visitor", "article"
LABEL_LENGTH = 200  # of a label in the tallies: three fit in one PostgreSQL index entry
ARTICLE_FIELDS = ("title", "url", "metadata", "value")

_COLUMNS = {VISITOR: VISITOR_COLUMNS, ARTICLE: ARTICLE_COLUMNS}


def attribute_name(side: str, name: str) -> Term:
    """Return the term for an attribute's name."""
    return side, "NAME", name


def article_id(name: str) -> Term:
    """Return the term for an article's id."""
    return ARTICLE, OFFERED_ID, name


def article_field(version: ArticleVersion, field: str) -> Term:
    """Return the term for one of an article's `ARTICLE_FIELDS`."""
    return ARTICLE, field.upper(), getattr(version, field)


def label(column: str, text: str) -> Term:
    """Return the term for what a view shows in an attribute's own column, where a list is joined with commas."""
    return VISITOR if column in VISITOR_COLUMNS else ARTICLE, column.upper(), text


def of_attribute(side: str, name: str, value: Value | list[Value]) -> Iterator[Term]:
    """Yield an attribute's name and its values, in each spelling that a table or a model has for them."""
    yield attribute_name(side, name)
    for one in values_of(value):
        yield side, name, str(one)
        if not isinstance(one, str):
            yield side, name, float(one)  # as a quantile cut has it
    if isinstance(value, list):
        yield side, name, str(value)  # as the name of a bandit's arm
    if name in _COLUMNS[side]:
        text = column_values({name: value}, (name,))[0] or ""
        yield label(name, text)
        yield label(name, text[:LABEL_LENGTH])


def of_profile(attributes: Attributes) -> Iterator[Term]:
    """Yield the terms of a visitor's attributes."""
    return _of_attributes(VISITOR, attributes)


def of_article(version: ArticleVersion) -> Iterator[Term]:
    """Yield the terms of an article's version."""
    yield article_id(version.article_id)
    yield from (article_field(version, field) for field in ARTICLE_FIELDS)
    yield from _of_attributes(ARTICLE, msgspec.json.decode(version.attributes))


def of_eligible_set(eligible: EligibleSet) -> Iterator[Term]:
    """Yield the terms of a request's filters. Its inline articles are rows of their own."""
    yield from map(article_id, eligible.candidates or ())
    for where in (eligible.where, eligible.where_not):
        yield from _of_attributes(ARTICLE, {name: list(values) for name, values in where.items()})


def _of_attributes(side: str, attributes: Mapping[str, Value | list[Value]]) -> Iterator[Term]:
    for name, value in attributes.items():
        yield from of_attribute(side, name, value)
