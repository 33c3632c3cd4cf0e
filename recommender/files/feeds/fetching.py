"""Fetches a feed by HTTP, within a time and a size, and from the server that its URL names and no other.

The client is asynchronous because only that can be stopped at a deadline, however slowly a server sends its bytes.
"""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from importlib.metadata import version
from typing import NamedTuple

import httpx

from recommender.errors import InvalidInput
from recommender.files.feeds import documents
from recommender.files.feeds.links import without_secrets

MOST_REDIRECTS = 5

_THREAD = "recommender-feed"
_VALIDATORS = ("etag", "last-modified")
_HEADERS = {
    "accept": "application/rss+xml, application/atom+xml, application/feed+json, application/xml;q=0.9, */*;q=0.5",
    "accept-encoding": "gzip",
    "user-agent": f"recommender/{version('recommender')}",
}

# httpx logs each URL whole, with its password and its query.
logging.getLogger("httpx").addFilter(lambda record: not (record.threadName or "").startswith(_THREAD))


class Fetched(NamedTuple):
    """Holds a feed's bytes, the URL that its relative links start from, and what a later request may send back."""

    document: bytes
    base: str
    etag: str | None
    last_modified: str | None


def fetch(url: str, seconds: float, etag: str | None = None, last_modified: str | None = None) -> Fetched | None:
    """Return a feed, or None if the server says that it is the one with this `etag` or time of change.

    Any failure is `InvalidInput`, whose message holds nothing of the URL's password or query.
    """
    conditions = {"if-none-match": etag, "if-modified-since": last_modified}
    transfer = _transfer(url, {name: value for name, value in conditions.items() if value})
    try:
        with ThreadPoolExecutor(1, _THREAD) as thread:  # the caller's own may be running an event loop
            return thread.submit(asyncio.run, asyncio.wait_for(transfer, seconds)).result()
    except TimeoutError:
        raise InvalidInput(f"did not arrive within feed_timeout_seconds = {seconds:g}") from None
    except httpx.ConnectError as error:
        raise InvalidInput(f"cannot be reached: {error}") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:  # their messages may quote the request
        raise InvalidInput(f"could not be fetched whole ({type(error).__name__})") from None


async def _transfer(url: str, conditions: dict[str, str]) -> Fetched | None:
    async with httpx.AsyncClient(headers=_HEADERS | conditions, timeout=None) as client:
        request = client.build_request("GET", url)
        for _ in range(MOST_REDIRECTS + 1):
            response = await client.send(request, stream=True)
            if response.next_request is None:
                return None if conditions and response.status_code == HTTPStatus.NOT_MODIFIED else await _read(response)
            await response.aclose()
            if _origin(response.next_request.url) != _origin(request.url):
                target = without_secrets(str(response.next_request.url))[:200]
                raise InvalidInput(f"redirects to another host, port or scheme; if that is right, name {target}")
            request = response.next_request
    raise InvalidInput(f"redirects more than {MOST_REDIRECTS} times")


async def _read(response: httpx.Response) -> Fetched:
    if response.status_code != HTTPStatus.OK:
        status = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}"
        raise InvalidInput(f"the server answered {status.strip()}")
    body = bytearray()
    async for part in response.aiter_raw():  # httpx would unpack it without a limit
        body += part
        documents.check_size(body)
    # A header that is not ASCII could not be sent back.
    etag, changed = (one if (one := response.headers.get(name, "")).isascii() else "" for name in _VALIDATORS)
    return Fetched(documents.unpacked(bytes(body)), without_secrets(str(response.url)), etag or None, changed or None)


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port
