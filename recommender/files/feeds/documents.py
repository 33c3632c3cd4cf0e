"""Tells a feed's file from a table, and unpacks a feed within its size limit."""

import gzip
import io
import re
import zlib
from contextlib import suppress
from pathlib import Path

from recommender.errors import InvalidInput
from recommender.files import formats

MOST_BYTES = 16 * 2**20

_SUFFIXES = (".xml", ".rss", ".atom", ".rdf")
_XML = r"<(\?xml|!--|!DOCTYPE|rss|feed|rdf:RDF|urlset|sitemapindex)"
_JSON = r'\{.*?"version"\s*:\s*"https?:[\\/]+jsonfeed\.org'
_BEGINNING = re.compile(rf"\ufeff?\s*({_XML}|{_JSON})", re.DOTALL)


def is_feed(path: Path, encoding: str) -> bool:
    """Tell from its suffix, or else from its beginning, whether a file is a feed."""
    if formats.suffix(path) in _SUFFIXES:
        return True
    with suppress(InvalidInput, LookupError):  # loading it as a table names the fault
        return path.is_file() and bool(_BEGINNING.match(read_file(path).decode(encoding, "replace")))
    return False


def read_file(path: Path) -> bytes:
    """Return a file's bytes, but at most one more than a feed may have."""
    with formats.opened(path, None) as file:
        return file.read(MOST_BYTES + 1)


def unpacked(document: bytes) -> bytes:
    """Return a document, unpacked if it is gzipped. Raise `InvalidInput` as soon as it passes the size limit."""
    check_size(document)
    if not document.startswith(b"\x1f\x8b"):
        return document
    try:
        with gzip.open(io.BytesIO(document)) as file:
            document = file.read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise InvalidInput("is gzipped, but damaged or cut short") from None
    check_size(document)
    return document


def check_size(document: bytes | bytearray) -> None:
    """Refuse a document that has grown past the limit."""
    if len(document) > MOST_BYTES:
        raise InvalidInput(f"is larger than {MOST_BYTES // 2**20} MiB")
