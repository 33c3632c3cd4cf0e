"""Reads the items of RSS, Atom and news sitemaps.

lxml reads every document first, since it is strict and names the place of a fault. feedparser knows the dialects of RSS
and Atom, but it would expand entities and guess at a broken document, so it gets only the elements that lxml has read.
"""

import io
import re
from typing import Any

import feedparser
from lxml import etree

from recommender.errors import InvalidInput, quoted
from recommender.files.feeds.items import Item
from recommender.files.feeds.links import web_address
from recommender.files.feeds.markup import Plain, plain

# What is said of a picture, which feedparser would take for the title, summary or categories of the item itself.
_CAPTIONS = etree.XPath(
    "//item/image | //media:content/*[not(self::media:thumbnail)]",
    namespaces={"media": "http://search.yahoo.com/mrss/"},
)


def items(document: bytes, encoding: str | None) -> list[Item]:
    """Return the items of an XML document. An `encoding` overrides the one that it declares."""
    root = _parse(document, encoding)
    match etree.QName(root).localname:
        case "rss" | "RDF" | "feed":
            return _syndicated(root)
        case "urlset":
            return _news(root)
        case "sitemapindex":
            raise InvalidInput("is an index of sitemaps, which is not followed; name the news sitemap itself")
        case other:
            raise InvalidInput(f"is not RSS, Atom or a news sitemap: its first element is {quoted(other)}")


def _parse(document: bytes, encoding: str | None) -> Any:
    """Return the root of a well-formed document that has no entities of its own. Nothing else is opened."""
    parser = etree.XMLParser(
        encoding=encoding, resolve_entities=False, load_dtd=False, no_network=True, remove_comments=True
    )
    try:
        root = etree.fromstring(document, parser)
    except etree.XMLSyntaxError as error:
        fault = next(iter(parser.error_log.filter_from_errors()), error)
        line, column = error.position
        reason = getattr(fault, "message", error.msg).strip()[:200]
        raise InvalidInput(f"line {line}, column {column}: is not well-formed XML ({reason})") from None
    if (entity := next(root.iter(etree.Entity), None)) is not None:
        line = entity.getparent().sourceline
        raise InvalidInput(f"line {line}: the entity {quoted(entity.text)} is not one of XML's own, and is not read")
    if (declared := root.getroottree().docinfo.internalDTD) and declared.entities():
        raise InvalidInput("its DOCTYPE declares entities, which are not read")
    return root


def _syndicated(root: Any) -> list[Item]:
    """Return the items of RSS or Atom."""
    for caption in _CAPTIONS(root):
        caption.getparent().remove(caption)
    for author in root.iterfind(".//item/author"):  # feedparser leaves a part of a long address in the name
        author.text = re.sub(r"\A\s*[^\s@]+@\S+\s*(?:\((.*)\)\s*)?\Z", r"\1", author.text or "")
    document = io.BytesIO(etree.tostring(root, encoding="utf-8"))
    try:
        feed = feedparser.parse(document, sanitize_html=False, resolve_relative_uris=False)
        if feed.bozo:
            raise feed.bozo_exception
    except Exception as error:  # it fails in many ways on elements that are out of place
        raise InvalidInput(f"is not valid RSS or Atom ({type(error).__name__}: {str(error)[:200]})") from None
    # An Atom feed's authors are those of any entry that names none.
    authors = feed.feed.get("authors", []) if feed.version.startswith("atom") else []
    return [_entry(number, entry, authors) for number, entry in enumerate(feed.entries, 1)]


def _entry(number: int, entry: Any, feed_authors: list[Any]) -> Item:
    summary, body = _plain(entry.get("summary_detail")), _plain(next(iter(entry.get("content", [])), None))
    # feedparser gives the id as the link of an item that has none, even if that id is a bare number.
    link = web_address(entry.get("link")) if entry.get("link") == entry.get("id") else entry.get("link")
    media = [*entry.get("media_content", []), *entry.get("enclosures", [])]
    images = [one for one in media if (one.get("medium") or one.get("type") or "image").startswith("image")]
    pictures = [one.get("url") or one.get("href") for one in (*images, *entry.get("media_thumbnail", []))]
    return Item(
        number,
        entry.get("id"),
        _plain(entry.get("title_detail")).text,
        link,
        entry.get("published") or dict.get(entry, "updated"),
        [tag.get("term") for tag in entry.get("tags", [])],
        [one.get("name") for one in entry.get("authors") or feed_authors],
        summary.text.strip() or body.text,
        [*pictures, *summary.pictures, *body.pictures],
    )


def _plain(detail: Any) -> Plain:
    """Return one of feedparser's pieces of text without its markup."""
    if not detail:
        return Plain()
    return plain(detail["value"]) if "html" in detail["type"] else Plain(detail["value"])


def _news(root: Any) -> list[Item]:
    """Return the pages of a sitemap that are marked as news."""
    pages = root.findall("{*}url")
    found = [
        Item(
            number,
            None,
            news.findtext("{*}title"),
            page.findtext("{*}loc"),
            news.findtext("{*}publication_date"),
            news.findtext("{*}keywords", "").split(","),
            [],
            None,
            [picture.text for picture in page.iterfind("{*}image/{*}loc")],
        )
        for number, page in enumerate(pages, 1)
        if (news := page.find("{*}news")) is not None
    ]
    if pages and not found:
        raise InvalidInput("is a sitemap without news:news elements, so it has no titles; name the news sitemap")
    return found
