"""Check Python values and JSON against types, with errors that name the field at fault."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from msgspec import Struct

from recommender import limits
from recommender.errors import InvalidInput, quoted
from recommender.runtime.reasons import in_plain_words

T = TypeVar("T")
S = TypeVar("S", bound=Struct)

_LEFT_ALONE = (bytes, bytearray, memoryview, Decimal)  # or they would pass as text


def convert(sent: object, kind: type[T], strict: bool = True) -> T:
    """Check Python values against a type. numpy's values count as Python's and, unless `strict`, text as numbers."""
    with suppress(TypeError, RecursionError):  # the checks that follow name the value at fault
        sent = msgspec.to_builtins(sent, builtin_types=_LEFT_ALONE, enc_hook=_plain)
    try:
        return msgspec.convert(sent, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise _invalid(error) from None
    except UnicodeError:
        raise InvalidInput("text holds an unpaired surrogate") from None


def configure(registry: Mapping[str, type[S]], name: str, options: Mapping[str, Any], field: str) -> S:
    """Build the registry's entry of that name with those options. An error lists what is valid."""
    if name not in registry:
        raise InvalidInput(f"{quoted(name)} is not one of {', '.join(registry)}", field)
    valid = get_type_hints(registry[name])
    for option in options:
        if option not in (fields := registry[name].__struct_fields__):
            raise InvalidInput(f"{name} has no option {quoted(option)}; it has {', '.join(fields)}", f"{field}_options")
    try:
        return convert(options, registry[name])
    except InvalidInput as error:
        hint = valid.get(error.field or "")
        choices = f"; it is one of {', '.join(get_args(hint))}" if get_origin(hint) is Literal else ""
        raise InvalidInput(error.reason + choices, error.field).within(f"{field}_options") from None


def decode(body: bytes, kind: type[T]) -> T:
    """Check JSON against a type."""
    if len(body) > limits.BODY_CONTAINERS and body.count(b"[") + body.count(b"{") > limits.BODY_CONTAINERS:
        raise InvalidInput(f"the body has more than {limits.BODY_CONTAINERS:,} lists and objects")
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        raise _invalid(error) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidInput(f"the body is not valid JSON in UTF-8 ({error})") from None
    except RecursionError:
        raise InvalidInput(f"the body is nested more than {limits.METADATA_DEPTH} levels deep") from None


def _plain(value: Any) -> Any:
    """Turn a value that msgspec does not know into a built-in one, or raise `TypeError`."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, datetime):  # a subclass, such as that of pandas
        return value.isoformat()
    if isinstance(value, Mapping | Iterable) and not isinstance(value, str):
        return dict(value) if isinstance(value, Mapping) else list(value)
    raise TypeError


def _invalid(error: msgspec.ValidationError) -> InvalidInput:
    """Turn msgspec's error into ours, with the field's path apart from the reason."""
    reason, _, path = str(error).rpartition(" - at `$") if " - at `$" in str(error) else (str(error), "", "")
    parts = [path.strip(".`")]
    if named := re.fullmatch(r"Object (missing required|contains unknown) field `(.*)`", reason, re.DOTALL):
        reason = "is required" if named[1] == "missing required" else "is not a known field"
        parts.append(repr(named[2][:60])[1:-1])
    return InvalidInput(in_plain_words(reason)[:200], ".".join(filter(None, parts)) or None)
