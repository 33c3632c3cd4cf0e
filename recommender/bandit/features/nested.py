"""Turns nested features, as Personalizer and Vowpal Wabbit take them, into flat attributes."""

import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from recommender import limits
from recommender.bandit.features.attributes import as_number, attribute_name
from recommender.errors import InvalidInput


def flatten(features: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return nested features as flat attributes, whose names are paths such as `user.device`.

    A name that comes twice, or a list of text, has several values.

    A list of numbers is a vector, named by index. What lies under a key that starts with `_` is left out.
    """
    leaves: defaultdict[str, list[Any]] = defaultdict(list)
    for name, value in _leaves(list(features), "", 0):
        if len(name) > limits.ATTRIBUTE_NAME_LENGTH:
            name = f"{name[: limits.ATTRIBUTE_NAME_LENGTH - 8]}{zlib.crc32(name.encode(errors='replace')):08x}"
        leaves[attribute_name(name)].append(value[: limits.ATTRIBUTE_VALUE_LENGTH] if isinstance(value, str) else value)
    if "age" in leaves and not _is_years(leaves["age"]):  # such as "25-34"
        leaves["age_group"] += leaves.pop("age")
    return {name: values[0] if len(values) == 1 else values for name, values in leaves.items()}


def slot_context(
    context: Sequence[Mapping[str, Any]] | None, slot_id: str, features: Sequence[Mapping[str, Any]] | None
) -> list[Mapping[str, Any]]:
    """Return the context with a slot's id and features added, since the slot is part of the occasion."""
    return [*(context or ()), {"slot": [slot_id, *(features or ())]}]


def _leaves(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of everything that is neither a mapping, a list nor null."""
    if depth > limits.METADATA_DEPTH:
        raise InvalidInput(f"is nested more than {limits.METADATA_DEPTH} levels deep")
    if isinstance(value, Mapping):
        for key, part in value.items():
            if not key.startswith("_"):
                yield from _leaves(part, f"{path}.{key}" if path else key, depth + 1)
    elif isinstance(value, list):
        vector = all(type(one) in (int, float) for one in value)
        for index, part in enumerate(value):
            yield from _leaves(part, f"{path}.{index}" if vector else path, depth + 1)
    elif value is not None:
        yield path if path.strip() else "unnamed", value


def _is_years(values: list[Any]) -> bool:
    years = None if len(values) > 1 or isinstance(values[0], bool) else as_number(str(values[0]))
    return years is not None and 0 <= years <= limits.AGE
