"""Reads the items of a JSON Feed, of version 1 or 1.1."""

import msgspec
from msgspec import Struct

from recommender.errors import InvalidInput
from recommender.files.feeds.items import Item
from recommender.files.feeds.markup import plain


class _Author(Struct):
    name: str | None = None


class _Authored(Struct, kw_only=True):
    author: _Author | None = None  # of version 1
    authors: list[_Author] | None = None

    @property
    def names(self) -> list[str | None]:
        return [one.name for one in self.authors or filter(None, [self.author])]


class _Entry(_Authored):
    id: str | int | None = None
    url: str | None = None
    title: str | None = None
    summary: str | None = None
    content_text: str | None = None
    content_html: str | None = None
    image: str | None = None
    banner_image: str | None = None
    date_published: str | None = None
    date_modified: str | None = None
    tags: list[str] | None = None


class _Feed(_Authored):
    items: list[_Entry]


def items(text: str) -> list[Item]:
    """Return a JSON Feed's items. Raise `InvalidInput` naming the byte or the field at fault."""
    try:
        feed = msgspec.json.decode(text, type=_Feed)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInput(f"is not a valid JSON Feed: {error}") from None
    return [_item(number, entry, feed) for number, entry in enumerate(feed.items, 1)]


def _item(number: int, entry: _Entry, feed: _Feed) -> Item:
    body = plain(entry.content_html or "")
    return Item(
        number,
        None if entry.id is None else str(entry.id),
        entry.title,
        entry.url,
        entry.date_published or entry.date_modified,
        entry.tags or [],
        entry.names or feed.names,
        entry.summary or entry.content_text or body.text,
        [entry.image, entry.banner_image, *body.pictures],
    )
