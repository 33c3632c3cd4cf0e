"""Read what a form or an address has sent."""

from collections.abc import Collection
from typing import TypeVar

import msgspec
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
        return msgspec.convert(text(name).strip(), kind, strict=False)
    except msgspec.ValidationError:
        raise InvalidInput(f"{quoted(text(name))} is not a {'whole ' * (kind is int)}number", name) from None
