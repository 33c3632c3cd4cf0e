"""Gives attributes the one spelling that the log, the filters and the models all use."""

import hashlib
import math
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from recommender import limits
from recommender.errors import InvalidInput, quoted

Value = str | int | float
Attributes = dict[str, Value | list[Value]]

VISITOR_COLUMNS = ("gender", "age_band", "device", "region", "placement")
ARTICLE_COLUMNS = ("category", "subcategory", "source", "author")
# These name things even when they are written as numbers: region 17 is not between regions 16 and 18.
NAMES = frozenset(VISITOR_COLUMNS + ARTICLE_COLUMNS)

# An inline article has its id as this attribute, which no caller can send because their names have no capitals.
OFFERED_ID = "ID"

AGE_BANDS = ("0-10", "11-20", "21-30", "31-40", "41-50", "51-60", "61-70", "71+")

_LISTS, _NUMBERS = (list, tuple), (int, float)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_sorted_json = msgspec.json.Encoder(order="sorted").encode


class Profile(NamedTuple):
    """A profile is one combination of visitor attributes.

    Its id follows from them, so no process has to ask for it.
    """

    id: int
    json: str
    attributes: Attributes

    @classmethod
    def of(cls, user: Mapping[str, Any]) -> "Profile":
        """Return the profile of the visitor attributes that a caller sent. Raises `InvalidInput`."""
        attributes = visitor_attributes(user)
        key, text = fingerprint(attributes)
        return cls(key, text, attributes)


def fingerprint(value: object) -> tuple[int, str]:
    """Return a signed 64-bit digest of a value, and the JSON that it was taken from."""
    encoded = _sorted_json(value)
    return int.from_bytes(hashlib.blake2b(encoded, digest_size=8).digest(), signed=True), encoded.decode()


def check_text(text: str, longest: int, field: str | None = None) -> None:
    """Refuse text that is too long, or that a database would reject along with the rest of its commit."""
    if len(text) > longest:
        raise InvalidInput(f"is longer than {longest:,} characters", field)
    if _UNSTORABLE.search(text):
        raise InvalidInput("holds a NUL or an unpaired surrogate", field)


def canonical(sent: Mapping[str, Any]) -> Attributes:
    """Fold case, trim spaces, sort lists and drop empty values. Raises `InvalidInput` naming the attribute."""
    if len(sent) > limits.ATTRIBUTES:
        raise InvalidInput(f"has more than {limits.ATTRIBUTES} attributes")
    attributes: Attributes = {}
    total = 0
    for sent_name, sent_value in sent.items():
        name = attribute_name(sent_name)
        value: Value | list[Value] | None
        if isinstance(sent_value, _LISTS):
            total += len(sent_value)
            if total > limits.ATTRIBUTE_VALUES:
                raise InvalidInput(f"lists hold more than {limits.ATTRIBUTE_VALUES:,} values in all", name)
            values = sorted({one for item in sent_value if (one := _value(name, item)) is not None}, key=repr)
            value = values if len(values) > 1 else next(iter(values), None)
        else:
            value = _value(name, sent_value)
        if value is not None and attributes.setdefault(name, value) != value:
            raise InvalidInput("is given twice, in different spellings and with different values", name)
    return attributes


def refuse_vectors(sent: Mapping[str, Any]) -> None:
    """Refuse an article's attribute that is a vector, which as a list of tags would lose its order and its repeats.

    A vector has three numbers or more, one of them a fraction between -1 and 1. Lists of years, ids or sizes have none.
    """
    for name, values in sent.items():
        numbers = isinstance(values, list) and len(values) > 2 and all(type(one) in (int, float) for one in values)
        if numbers and any(0 < abs(one) < 1 for one in values):
            reason = "looks like a vector, but a list here is a set of tags. Give it as the article's `embedding`"
            raise InvalidInput(f"{reason}, or write each tag as text", f"attributes.{attribute_name(name)}")


def visitor_attributes(sent: Mapping[str, Any]) -> Attributes:
    """Return canonical attributes in which `age` has become `age_band`."""
    attributes = canonical(sent)
    if (age := attributes.pop("age", None)) is not None:
        years = None if isinstance(age, list) else as_number(age)
        if years is None or not 0 <= years <= limits.AGE:
            raise InvalidInput(f"{quoted(age)} is not a number of years from 0 to {limits.AGE}", "age")
        attributes["age_band"] = AGE_BANDS[min(max(int(years) - 1, 0) // 10, len(AGE_BANDS) - 1)]
    return attributes


def values_of(value: Value | list[Value]) -> list[Value]:
    """Return an attribute's value as a list, whether it holds one value or several."""
    return value if isinstance(value, list) else [value]


def column_values(attributes: Attributes, columns: tuple[str, ...]) -> list[str | None]:
    """Return the attributes that have a column of their own in the views. A list is joined with commas."""
    return [",".join(map(str, values_of(attributes[name]))) if name in attributes else None for name in columns]


def placement_of(visitor: Attributes) -> str:
    """Return the placement that a visitor's attributes name, or an empty string."""
    return (column_values(visitor, ("placement",))[0] or "") if "placement" in visitor else ""


def as_number(value: Value) -> float | None:
    """Return a value as a finite number, or None if it is not one."""
    try:
        number = float(value)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


@lru_cache(maxsize=4096)
def attribute_name(sent: str) -> str:
    """Return a name with its case folded and underscores for its spaces. Raises `InvalidInput`."""
    try:
        check_text(sent, limits.ATTRIBUTE_NAME_LENGTH)
    except InvalidInput as error:
        raise InvalidInput(f"the attribute name {quoted(sent)} {error.reason}") from None
    if not (name := "_".join(_fold(sent).split())):
        raise InvalidInput("an attribute has an empty name")
    return name


def _fold(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().casefold())


@lru_cache(maxsize=4096)
def _text(name: str, sent: str) -> str | None:
    check_text(sent, limits.ATTRIBUTE_VALUE_LENGTH, name)
    return _fold(sent) or None


def _value(name: str, sent: Any) -> Value | None:
    """Return one value in canonical form, or None if it is empty."""
    if isinstance(sent, str):
        return _text(name, sent)
    if isinstance(sent, Decimal):
        sent = float(sent)
    if sent is None:
        return None
    if isinstance(sent, bool):
        return "true" if sent else "false"
    if not isinstance(sent, _NUMBERS):
        raise InvalidInput("must be text, a number, a boolean or a flat list of those", name)
    if not abs(sent) < 2**63:
        raise InvalidInput(f"{quoted(sent)} is not a finite number below 2^63", name)
    number = int(sent) if sent == int(sent) else sent
    return str(number) if name in NAMES else number
