"""Puts a request's `where` and `where_not` in canonical form, and combines such filters."""

from collections.abc import Mapping
from typing import Any

from recommender import limits
from recommender.bandit.features.attributes import attribute_name, canonical, values_of
from recommender.errors import InvalidInput

Filter = dict[str, list[str]]  # for each attribute, some sorted values


def canonical_filter(where: Mapping[str, Any]) -> Filter:
    """Spell a filter as articles' attributes are spelt, with every value as text. Raises `InvalidInput`.

    Null puts no condition on an attribute, while an empty list or blank text allows nothing. A name that is given in
    two spellings allows only the values that both do.
    """
    return intersection(*_conditions(where, "where"))


def canonical_refusal(where_not: Mapping[str, Any]) -> Filter:
    """Do as `canonical_filter` for the values that an article must not have. An empty list rules nothing out."""
    return union(*_conditions(where_not, "where_not"))


def intersection(*filters: Filter) -> Filter:
    """Combine canonical filters into one that allows, for each attribute, only the values that all of them allow."""
    allowed: dict[str, set[str]] = {}
    for one in filters:
        for name, values in one.items():
            allowed[name] = allowed[name].intersection(values) if name in allowed else set(values)
    return {name: sorted(allowed[name]) for name in sorted(allowed)}


def union(*filters: Filter) -> Filter:
    """Combine canonical filters into one that lists, for each attribute, the values that any of them lists."""
    names = sorted({name for one in filters for name, values in one.items() if values})
    return {name: sorted({value for one in filters for value in one.get(name, ())}) for name in names}


def _conditions(sent: Mapping[str, Any], field: str) -> list[Filter]:
    if len(sent) > limits.ATTRIBUTES:
        raise InvalidInput(f"has more than {limits.ATTRIBUTES} attributes", field)
    if sum(len(one) for one in sent.values() if isinstance(one, list | tuple)) > limits.ATTRIBUTE_VALUES:
        raise InvalidInput(f"lists hold more than {limits.ATTRIBUTE_VALUES:,} values in all", field)
    try:
        return [_condition(name, one) for name, one in sent.items()]
    except InvalidInput as error:
        raise error.within(field) from None


def _condition(sent_name: str, sent: Any) -> Filter:
    name = attribute_name(sent_name)
    if sent is None:
        return {}
    return {name: [str(value) for value in values_of(canonical({sent_name: sent}).get(name, []))]}
