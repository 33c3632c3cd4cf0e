"""Turns an item of any kind of feed into the fields of an article."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from recommender import limits
from recommender.errors import InvalidInput, quoted
from recommender.files.feeds.links import web_address, without_campaign

MOST_NAMES = 64  # of an item's categories, and of its authors


class Item(NamedTuple):
    """Holds what a feed says about one article, as plain text. Links may be relative, and the best picture is first."""

    number: int  # in the feed, from 1
    id: str | None
    title: str | None
    link: str | None
    date: str | None
    categories: Sequence[str | None]
    authors: Sequence[str | None]
    summary: str | None
    pictures: Sequence[str | None]


def article_of(item: Item, base: str, zone: tzinfo) -> tuple[str, dict[str, Any]]:
    """Return an item's article id, and those fields that the item gives. Raises `InvalidInput`.

    `base` is the URL that relative links start from, and `zone` is that of a date which states none.
    """
    link = web_address(item.link, base)
    link = link and without_campaign(link)
    if not (name := (item.id or "").strip() or link):
        raise InvalidInput("has neither an id nor an http or https link")
    fields = _given(
        title=_line(item.title, limits.TEXT_LENGTH),
        url=link,
        published_at=_time(item.date.strip(), zone) if item.date and item.date.strip() else None,
        text=_line(item.summary, limits.ARTICLE_TEXT_LENGTH),
        attributes=_given(category=_names(item.categories), author=_names(item.authors)),
        metadata=_given(image=next(filter(None, (web_address(one, link or base) for one in item.pictures)), None)),
    )
    return name if len(name) <= limits.ID_LENGTH else hashlib.sha256(name.encode()).hexdigest(), fields


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _line(text: str | None, longest: int) -> str:
    return " ".join((text or "").split())[:longest]


def _names(texts: Iterable[str | None]) -> str | list[str]:
    """Return the distinct names as an attribute's value, which is a list unless there is just one."""
    names = list(dict.fromkeys(filter(None, (_line(one, limits.ATTRIBUTE_VALUE_LENGTH) for one in texts))))
    return names[0] if len(names) == 1 else names[:MOST_NAMES]


def _time(text: str, zone: tzinfo) -> datetime:
    """Read a date as ISO 8601 if it begins with a year, and otherwise as RSS and e-mail write it."""
    try:
        if text[:4].isdigit():
            time = datetime.fromisoformat(text.upper())
        else:  # The library would pass over the offset +01:00, and takes -0000 for none.
            time = parsedate_to_datetime(re.sub(r"([+-]\d\d):(\d\d)$", r"\1\2", text).replace("-0000", "+0000"))
    except (ValueError, OverflowError):
        examples = "Sat, 14 Mar 2026 09:30:00 +0100 or 2026-03-14T09:30:00+01:00"
        raise InvalidInput(f"{quoted(text)} is not a time such as {examples}", "date") from None
    return time if time.tzinfo else time.replace(tzinfo=zone)
