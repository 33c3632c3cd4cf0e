"""Reword msgspec's reasons, which are written for programmers, for whoever filled in a form, a file or a request."""

import re

from recommender.errors import plural

_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "decimal": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
    "datetime": "a time",
}
_BOUNDS = {">=": "at least", ">": "above", "<=": "at most", "<": "below"}
_WHOLE = {
    "Invalid RFC3339 encoded datetime": "must be a time such as 2026-03-14T09:30:00Z",
    "Expected `datetime` with a timezone component": "must be a time with its zone, such as 2026-03-14T09:30:00Z",
    "Number out of range": "is too large a number",
    "Integer value out of range": "is too large a number",
}


def in_plain_words(reason: str) -> str:
    """Return a reason as it follows a field's name, such as "must be at most 720"."""
    if found := re.fullmatch(r"Expected `\w+` ([<>]=?) ([-+.\de]+)", reason):
        return f"must be {_BOUNDS[found[1]]} {float(found[2]):,.15g}"
    if found := re.fullmatch(r"Expected `(\w+)` of length ([<>]=) (\d+)", reason):
        unit = "character" if found[1] == "str" else "item"
        empty = (found[2], found[3]) == (">=", "1")
        return "must not be empty" if empty else f"must have {_BOUNDS[found[2]]} {plural(int(found[3]), unit)}"
    if found := re.fullmatch(r"Expected `([\w |]+)`, got `([\w.]+)`", reason):
        wanted = [_KINDS.get(kind, kind) for kind in found[1].split(" | ") if kind != "null"]
        if "a number" in wanted:
            wanted = [kind for kind in wanted if kind != "a whole number"]
        sent = {"int": "a number", "float": "a decimal" if "a whole number" in wanted else "a number"}.get(found[2])
        return f"must be {' or '.join(wanted) or 'null'}, not {sent or _KINDS.get(found[2], found[2])}"
    if found := re.fullmatch(r"Invalid (?:enum )?value (.*)", reason, re.DOTALL):
        return f"cannot be {found[1]}"
    if reason.startswith("Expected `str` matching regex"):
        return "has characters that are not allowed, or too many"
    return _WHOLE.get(reason) or reason[:1].lower() + reason[1:].replace("`", "")
