"""Finds and removes terms in stored models, whatever their policy.

A model has names and values only as the keys of its feature spaces; the rest of it refers to them by number. Renaming a
key therefore leaves the model whole, and its scores for everyone else as they were.
"""

from collections.abc import Callable, Iterable, Iterator, Set
from math import inf, nextafter
from typing import Any

from recommender.bandit.features.attributes import OFFERED_ID
from recommender.bandit.features.delays import Delays
from recommender.bandit.models import codec
from recommender.store.erasure import terms
from recommender.store.erasure.terms import Term

IsGone = Callable[[Term], bool]


def of(payloads: Iterable[bytes | None], delays: Delays) -> set[Term]:
    """Return the terms that a version's payloads and click delays have. Raises `BrokenModel` for a damaged payload."""
    found = {terms.label("placement", name) for name in delays.shares if name}

    def note(term: Term) -> bool:
        found.add(term)
        return False

    for payload in filter(None, payloads):
        _redact(codec.load_plain(payload), note)
    return found


def without(payload: bytes, gone: Set[Term]) -> bytes:
    """Return a stored model in which these terms have placeholders that no request can match."""
    _redact(model := codec.load_plain(payload), gone.__contains__)
    return codec.dump(model)


def delays_without(delays: Delays, gone: Set[Term]) -> Delays:
    """Return the click delays of the placements that are not among these terms."""
    shares = delays.shares.items()
    return Delays({name: one for name, one in shares if not (name and terms.label("placement", name) in gone)})


def _redact(model: Any, is_gone: IsGone) -> None:
    for space in _spaces(model):
        _redact_vocabulary(space["context"], terms.VISITOR, is_gone)
        _redact_vocabulary(space["article"], terms.ARTICLE, is_gone)
        attribute = space.get("arms") or OFFERED_ID
        space["article_numbers"] = _renamed(space["article_numbers"], terms.ARTICLE, attribute, is_gone)


def _spaces(part: Any) -> Iterator[dict[str, Any]]:
    if isinstance(part, dict) and "article_numbers" in part:
        yield part
    elif isinstance(part, dict | list):
        for child in part.values() if isinstance(part, dict) else part:
            yield from _spaces(child)


def _redact_vocabulary(vocabulary: dict[str, Any], side: str, is_gone: IsGone) -> None:
    attributes = {}
    for name, attribute in vocabulary["attributes"].items():
        if not name.startswith("Erased "):  # no caller's attribute has capitals
            attribute["features"] = _renamed(attribute["features"], side, name, is_gone)
            attribute["cuts"] = _merged(attribute["cuts"], side, name, is_gone)
            name = f"Erased {attribute['index']}" if is_gone(terms.attribute_name(side, name)) else name
        attributes[name] = attribute
    vocabulary["attributes"] = attributes


def _renamed(numbers: dict[str, int], side: str, name: str, is_gone: IsGone) -> dict[str, int]:
    """Rename the keys that are gone, in their order. Whatever follows a NUL in a key is the model's own."""
    return {
        f"\0erased {number}" if (value := key.partition("\0")[0]) and is_gone((side, name, value)) else key: number
        for key, number in numbers.items()
    }


def _merged(cuts: list[float], side: str, name: str, is_gone: IsGone) -> list[float]:
    """Move each cut that is gone onto a neighbour, which merges two bins. A cut lies just above a number sent."""
    kept = [not is_gone((side, name, nextafter(cut, -inf))) for cut in cuts]
    last = cuts[kept.index(True)] if any(kept) else 0.0
    return [last := cut if keep else last for cut, keep in zip(cuts, kept, strict=True)]
