"""Parses one line of DSJSON, in each of the spellings that Vowpal Wabbit reads."""

import math
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct, field

from recommender import limits
from recommender.errors import InvalidInput, quoted
from recommender.files.values import within
from recommender.runtime.validation import convert, decode

WORDS = 200  # that are kept of one `_text`


class Slot(Struct):
    """Holds one slot's decision, in which actions count from 0."""

    cost: float | None = field(default=None, name="_label_cost")
    name: Any = field(default=None, name="_id")
    actions: list[int] | int = field(default=[], name="_a")
    chances: list[float] | float = field(default=[], name="_p")
    outcomes: Any = field(default=None, name="_o")


class Line(Struct):
    """Holds one line, in which actions count from 1. The last three fields are those that an export adds."""

    context: dict[str, Raw] | None = field(default=None, name="c")
    cost: float | None = field(default=None, name="_label_cost")
    chance: float | None = field(default=None, name="_label_probability")
    action: int | None = field(default=None, name="_label_Action")
    index: int | None = field(default=None, name="_labelIndex")
    actions: list[int] | int = field(default=[], name="a")
    chances: list[float] | float = field(default=[], name="p")
    outcomes: Any = field(default=None, name="o")
    slots: Annotated[list[Slot], Meta(max_length=limits.SLOTS)] | None = field(default=None, name="_outcomes")
    time: str | None = field(default=None, name="Timestamp")
    event_id: str | int | None = field(default=None, name="EventId")
    skip: bool | None = field(default=False, name="_skipLearn")
    deferred: bool | None = field(default=False, name="DeferredAction")
    lone_reward: Any = field(default=msgspec.UNSET, name="RewardValue")
    continuous: Any = field(default=None, name="_label_ca")
    pdrop: Annotated[float, Meta(ge=0, le=1)] | None = None
    position: Annotated[int, Meta(ge=1, le=limits.POSITION)] | None = field(default=None, name="_position")
    eligible_count: int = field(default=0, name="_eligible_count")
    is_uniform: bool | None = field(default=None, name="_is_uniform")

    def is_activated(self) -> bool:
        """Tell whether an outcome says that a deferred event was shown. Outcomes may be any JSON."""
        outcomes = [one for some in (self, *(self.slots or ())) for one in listed(some.outcomes)]
        return any(one.get("ActionTaken") or one.get("DeferredAction") is False for one in _objects(outcomes))


class _Label(Struct):
    cost: float | None = None
    probability: float | None = None
    action: int | None = None
    index: int | None = None


_lax = msgspec.json.Decoder(Line, strict=False).decode


def parse_line(text: str) -> Line:
    """Return a line, with its label in the usual fields wherever it was written. A cost of NaN becomes None."""
    try:
        line = _lax(text)  # a log that has been through a data frame has 2.0 for 2
    except (ValueError, RecursionError):
        line = decode(text.encode(), Line)  # which names the fault
    if not line.slots and None in (line.cost, line.chance):
        label = _find_label(decode(text.encode(), dict[str, Any]))
        line.cost, line.chance, line.action, line.index = msgspec.structs.astuple(label)
    for labelled in (line, *(line.slots or ())):
        if labelled.cost is not None and math.isnan(labelled.cost):
            labelled.cost = None
    return line


def listed(value: Any) -> list[Any]:
    """Return a value as a list, since a list of one may be written bare."""
    return value if isinstance(value, list) else [value]


def with_words(value: Any, depth: int = 0) -> Any:
    """Return features in which each `_text` has become `text`, the list of its words."""
    if depth > limits.METADATA_DEPTH:  # flattening refuses it
        return value
    if isinstance(value, list):
        return [with_words(one, depth + 1) for one in value]
    if not isinstance(value, dict):
        return value
    features = {name: with_words(one, depth + 1) for name, one in value.items()}
    if isinstance(text := features.get("_text"), str):
        features["text"] = [*listed(features.get("text", [])), *list(dict.fromkeys(text.split()))[:WORDS]]
    return features


def _find_label(line: dict[str, Any]) -> _Label:
    """Return a label that is in the line, in its context or in the chosen action, with its keys in any case."""
    fields = _label_fields(line)
    for context in _objects([line.get("c")]):
        fields |= _label_fields(context)
        for index, action in enumerate(listed(context.get("_multi"))):
            if isinstance(action, dict) and "cost" in (own := _label_fields(action)):
                fields |= own | {"index": index}
    try:
        return msgspec.convert(fields, _Label, strict=False)
    except ValueError:
        return within("_label", convert, fields, _Label)  # which names the fault


def _label_fields(holder: dict[str, Any]) -> dict[str, Any]:
    """Return the parts of a label that an object has, be they keys such as `_label_cost` or within `_label`."""
    label = holder.get("_label")
    if isinstance(label, str):
        if len(parts := label.split(":")) != 3:
            raise InvalidInput(f"{quoted(label)} is not of the form action:cost:probability", "_label")
        label = dict(zip(("action", "cost", "probability"), parts, strict=True))
    own = {name.removeprefix("_label").lstrip("_"): one for name, one in holder.items() if name.startswith("_label")}
    return {name.lower(): one for some in _objects([own, label]) for name, one in some.items() if one is not None}


def _objects(values: list[Any]) -> list[dict[str, Any]]:
    return [one for one in values if isinstance(one, dict)]
