"""Tidies the URLs of articles and of feeds."""

from collections.abc import Mapping
from urllib.parse import urlencode, urljoin, urlsplit

from recommender import limits

# How the parameters begin that analytics and mail tools add to a link: Google, Matomo, Piano, Mailchimp, HubSpot and
# Marketo. Other parameters could choose another page, as WordPress's `p` does.
CAMPAIGN_PREFIXES = ("utm_", "mtm_", "pk_", "at_", "mc_", "_hs", "mkt_tok")


def web_address(link: str | None, base: str = "") -> str | None:
    """Return a link as an absolute http or https URL, or None if it is not one."""
    try:
        parts = urlsplit(url := urljoin(base, link.strip()) if link and link.strip() else "")
    except ValueError:
        return None
    return url if parts.scheme in ("http", "https") and parts.hostname and len(url) <= limits.TEXT_LENGTH else None


def without_campaign(url: str) -> str:
    """Return a URL without its `utm_` parameters, which tell how a reader came and not which page it is."""
    return _replace_parameters(url, ("utm_",), {})


def with_campaign(url: str, parameters: Mapping[str, str]) -> str:
    """Return a URL with those of some parameters that name a campaign, in place of its own of the same names."""
    campaign = {name: value for name, value in parameters.items() if name.startswith(CAMPAIGN_PREFIXES)}
    return _replace_parameters(url, tuple(f"{name}=" for name in campaign), campaign) if campaign else url


def without_secrets(url: str) -> str:
    """Return a feed's URL as it may be shown: without its user, password, query and fragment."""
    try:
        parts = urlsplit(url)
        _ = parts.port  # This fails where a mark in a password has cut the host short.
    except ValueError:
        return "a URL that is not valid"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _replace_parameters(url: str, prefixes: tuple[str, ...], added: Mapping[str, str]) -> str:
    """Remove the parameters that begin in some way, and add others. The rest of the URL is kept as it was written."""
    rest, mark, fragment = url.partition("#")
    page, _, query = rest.partition("?")
    kept = "&".join(one for one in query.split("&") if not one.startswith(prefixes))
    query = "&".join(filter(None, (kept, urlencode(added))))
    return f"{page}{'?' * bool(query)}{query}{mark}{fragment}"
