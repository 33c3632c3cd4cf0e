"""Puts a request's `where` in canonical form, and intersects such filters."""

from collections.abc import Mapping
from typing import Any

from recommender import limits
from recommender.bandit.features.attributes import attribute_name, canonical, values_of
from recommender.errors import InvalidInput

Filter = dict[str, list[str]]  # for each attribute, the sorted values of which an article must have one


def canonical_filter(where: Mapping[str, Any]) -> Filter:
    """Spell a filter as articles' attributes are spelt, with every value as text. Raises `InvalidInput`.

    Null puts no condition on an attribute, while an empty list or blank text allows nothing. A name that is given in
    two spellings allows only the values that both do.
    """
    if len(where) > limits.ATTRIBUTES:
        raise InvalidInput(f"has more than {limits.ATTRIBUTES} attributes", "where")
    if sum(len(sent) for sent in where.values() if isinstance(sent, list | tuple)) > limits.ATTRIBUTE_VALUES:
        raise InvalidInput(f"lists hold more than {limits.ATTRIBUTE_VALUES:,} values in all", "where")
    try:
        return intersection(*(_condition(name, sent) for name, sent in where.items()))
    except InvalidInput as error:
        raise error.within("where") from None


def intersection(*filters: Filter) -> Filter:
    """Combine canonical filters into one that allows, for each attribute, only the values that all of them allow."""
    allowed: dict[str, set[str]] = {}
    for one in filters:
        for name, values in one.items():
            allowed[name] = allowed[name].intersection(values) if name in allowed else set(values)
    return {name: sorted(allowed[name]) for name in sorted(allowed)}


def _condition(sent_name: str, sent: Any) -> Filter:
    name = attribute_name(sent_name)
    if sent is None:
        return {}
    return {name: [str(value) for value in values_of(canonical({sent_name: sent}).get(name, []))]}
