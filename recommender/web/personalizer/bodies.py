"""Reads bodies as Personalizer did, whose framework ignored letter case and turned numbers into text and back.

A well-formed body is decoded in one step. Only one that fails that step is rewritten to fit its type.
"""

import codecs
import difflib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, TypeVar

import structlog
from msgspec import inspect

from recommender.errors import InvalidInput, quoted
from recommender.runtime.validation import convert, decode

T = TypeVar("T")

# A name that is this like a field's is a slip for it. `slot` is one for `slots`, and `eventTime` is none for `eventId`.
LIKENESS = 0.88
UNKNOWN_NAMES = 256  # in one body, since each is compared with the fields
NAME_LENGTH = 64  # of a name, as far as it is compared and logged

log = structlog.get_logger()


def read(body: bytes, kind: type[T]) -> T:
    """Check JSON against a struct that forbids unknown fields, and forgive what Personalizer forgave."""
    with suppress(InvalidInput):
        return decode(body, kind)
    fitter = _Fitter()
    fitted = fitter.fit(decode(body.removeprefix(codecs.BOM_UTF8), object), _type_info(kind))
    if fitter.ignored:
        warn_once("unknown fields ignored", ", ".join(sorted(fitter.ignored)))
    return convert(fitted, kind, strict=False)


@lru_cache(maxsize=256)
def warn_once(event: str, detail: str) -> None:
    """Log something that a client does on every call, but only the first time."""
    log.warning(event, detail=detail)


class _Fitter:
    """Rewrites one body to fit a type, and collects the names that it leaves out. Features stay as they are."""

    def __init__(self) -> None:
        self.ignored: set[str] = set()
        self._unknown: set[str] = set()

    def fit(self, value: Any, kind: inspect.Type) -> Any:
        """Return a value as its type wants it. One that cannot be made to fit is left for the check to refuse."""
        match kind:
            case inspect.UnionType():  # with None
                return self.fit(value, kind.types[0])
            case inspect.StrType() if type(value) in (int, float):
                return str(value)
            case inspect.ListType(item_type=inspect.AnyType()):
                return [value] if isinstance(value, dict) else value
            case inspect.ListType() if not isinstance(value, list):
                return self.fit([value], kind)
            case inspect.ListType() if len(value) <= (kind.max_length or 0):
                return [self.fit(one, kind.item_type) for one in value if one not in (None, "")]
            case inspect.StructType() if isinstance(value, dict):
                return self._fit_fields(value, kind)
        return value

    def _fit_fields(self, sent: dict[str, Any], kind: inspect.StructType) -> dict[str, Any]:
        fields, fitted, unknown = {_fold(one.encode_name): one for one in kind.fields}, dict[str, Any](), {}
        for name, value in sent.items():
            if value is None:
                continue
            if not (field := fields.get(_fold(name))):
                unknown[name[:NAME_LENGTH]] = value
            elif fitted.setdefault(field.encode_name, value := self.fit(value, field.type)) != value:
                raise InvalidInput(f"is given twice, also as {quoted(name)}, with different values", field.encode_name)
        self._unknown.update(unknown)
        if len(self._unknown) > UNKNOWN_NAMES:
            raise InvalidInput(f"the body has more than {UNKNOWN_NAMES} unknown fields")
        for name, value in unknown.items():
            field = fields.get(_meant(name, tuple(fields)))
            if field and field.encode_name not in fitted:
                fitted[field.encode_name] = self.fit(value, field.type)
            else:
                self.ignored.add(name)
        return fitted


_type_info: Callable[[type], inspect.Type] = cache(inspect.type_info)


def _fold(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").strip()


@lru_cache(maxsize=4 * UNKNOWN_NAMES)
def _meant(name: str, fields: tuple[str, ...]) -> str:
    """Return the field for which a name is a slip, or an empty string."""
    return next(iter(difflib.get_close_matches(_fold(name), fields, 1, LIKENESS)), "")
