"""Tidies the URLs of articles and of feeds."""

from urllib.parse import urljoin, urlsplit

from recommender import limits


def web_address(link: str | None, base: str = "") -> str | None:
    """Return a link as an absolute http or https URL, or None if it is not one."""
    try:
        parts = urlsplit(url := urljoin(base, link.strip()) if link and link.strip() else "")
    except ValueError:
        return None
    return url if parts.scheme in ("http", "https") and parts.hostname and len(url) <= limits.TEXT_LENGTH else None


def without_campaign(url: str) -> str:
    """Return a URL without its `utm_` parameters, which tell how a reader came and not which page it is."""
    rest, mark, fragment = url.partition("#")
    page, _, query = rest.partition("?")
    kept = "&".join(one for one in query.split("&") if not one.startswith("utm_"))
    return f"{page}{'?' * bool(kept)}{kept}{mark}{fragment}"


def without_secrets(url: str) -> str:
    """Return a feed's URL as it may be shown: without its user, password, query and fragment."""
    try:
        parts = urlsplit(url)
        _ = parts.port  # This fails where a mark in a password has cut the host short.
    except ValueError:
        return "a URL that is not valid"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
