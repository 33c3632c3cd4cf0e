"""Takes the plain text and the first picture from a piece of HTML."""

from typing import NamedTuple

from lxml import etree

_UNSEEN = ("script", "style", "template", "noscript", "iframe", "svg")
_INLINE = {"a", "abbr", "b", "cite", "code", "em", "i", "mark", "s", "small", "span", "strong", "sub", "sup", "u"}
_PICTURES = etree.XPath("//img[not(@width < 3 or @height < 3)]/@src")  # the smallest only count readers


class Plain(NamedTuple):
    """Holds a piece of text without markup, and the addresses of the pictures that were in it."""

    text: str = ""
    pictures: tuple[str, ...] = ()


def plain(html: str) -> Plain:
    """Return what a reader would see of some HTML. Blocks are set apart by spaces."""
    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, no_network=True)
    root = etree.fromstring(f"<body>{html}".encode(), parser)
    etree.strip_elements(root, *_UNSEEN, with_tail=False)
    parts = []
    for event, element in etree.iterwalk(root, events=("start", "end")):
        parts += ["" if element.tag in _INLINE else " ", (element.text if event == "start" else element.tail) or ""]
    return Plain("".join(parts), tuple(map(str, _PICTURES(root))))
