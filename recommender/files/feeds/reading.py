"""Reads a feed of any kind as changes to articles."""

import codecs
from datetime import tzinfo
from functools import partial
from zoneinfo import ZoneInfo

from recommender.errors import InvalidInput, quoted
from recommender.files.feeds import documents, json_feed, xml_feeds
from recommender.files.feeds.items import Item, article_of
from recommender.files.options import FileOptions
from recommender.store.article_changes import Change, ChangeList

MOST_ITEMS = 10_000  # which one transaction stores

_DEFAULTS = FileOptions()


def changes(document: bytes, base: str = "", options: FileOptions = _DEFAULTS) -> ChangeList:
    """Return a change for each item of a feed. Of several items with one id, the first counts.

    `base` is the URL that relative links start from. Raise `InvalidInput` naming the place of any fault.
    """
    if options != FileOptions(encoding=options.encoding, timezone=options.timezone):
        raise InvalidInput("is a feed, which takes none of a table's options but --encoding and --timezone")
    items, zone = _items(documents.unpacked(document), options.encoding), _zone(options.timezone)
    if len(items) > MOST_ITEMS:
        raise InvalidInput(f"has more than {MOST_ITEMS:,} items")
    found: dict[str, Change] = {}
    for item in items:
        fault = partial(_fault, item.number, item.title or item.id)
        try:
            name, fields = article_of(item, base, zone)
        except InvalidInput as error:
            raise fault(error) from None
        found.setdefault(name, Change(name, fields, fault, revives=False))
    return ChangeList(found.values())


def _items(document: bytes, encoding: str) -> list[Item]:
    """Return a document's items. XML states its own encoding, which holds unless the user has named another."""
    if named := encoding != _DEFAULTS.encoding:
        document = _text(document, encoding).encode()
    if not (start := document.removeprefix(codecs.BOM_UTF8).lstrip()):
        raise InvalidInput("is empty")
    if start.startswith(b"{"):
        return json_feed.items(_text(start, "utf-8"))
    # Templates often leave blank lines above the declaration, which XML forbids.
    return xml_feeds.items(start if start.startswith(b"<?xml") else document, "utf-8" if named else None)


def _text(document: bytes, encoding: str) -> str:
    try:
        return document.decode(encoding)
    except LookupError:
        raise InvalidInput(f"there is no text encoding {quoted(encoding)}") from None
    except UnicodeError:
        raise InvalidInput(f"is not {encoding} text; name its --encoding, such as cp1252 or utf-16") from None


def _zone(name: str) -> tzinfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise InvalidInput(f"{quoted(name)} is not a name such as Europe/Paris", "timezone") from None


def _fault(number: int, title: str | None, error: InvalidInput) -> InvalidInput:
    return InvalidInput(str(error), f"item {number}" + (f" ({quoted(title.strip())})" if title else ""))
