"""Read what a form or an address has sent."""

import math
from collections.abc import Collection
from typing import TypeVar

from flask import request

from recommender.errors import InvalidInput, quoted

N = TypeVar("N", int, float)


def choice(name: str, choices: Collection[str], default: str) -> str:
    """Return a query parameter, or raise `InvalidInput` if it is not one of the choices."""
    if (chosen := request.args.get(name, default)) not in choices:
        raise InvalidInput(f"{quoted(chosen)} is not one of {', '.join(choices)}", name)
    return chosen


def text(name: str) -> str:
    """Return a form's field, which is empty if it was not sent."""
    return request.form.get(name, "")


def number(name: str, kind: type[N]) -> N:
    """Return a form's field as an int or a float, or raise `InvalidInput`."""
    try:
        value = float(text(name))
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or kind(value) != value:
        raise InvalidInput(f"{quoted(text(name))} is not a {'whole ' * (kind is int)}number", name)
    return kind(value)


def page(name: str, last: int) -> int:
    """Return the number of the page that the address or the form asks for, or the nearest that there is."""
    return min(max(request.values.get(name, 1, int), 1), max(last, 1))
