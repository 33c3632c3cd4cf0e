"""Format numbers, times and links for the templates."""

import re
from datetime import datetime

from flask import Blueprint

from recommender.errors import plural

UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))


def add_to(blueprint: Blueprint) -> None:
    """Register this module's functions as template filters."""
    for one in (number, percent, money, plural, duration, ago, utc, sentence, web_address):
        blueprint.add_app_template_filter(one)


def number(value: float) -> str:
    """Format a whole number, with commas."""
    return f"{value:,.0f}"


def percent(share: float, signed: bool = False) -> str:
    """Format a share as a percentage, with more decimals the smaller it is."""
    digits = 2 if 0 < abs(share) < 0.01 else 0 if abs(share) >= 1 or (signed and abs(share) >= 0.1) else 1
    return f"{share:{'+' if signed else ''},.{digits}%}".replace("-", "\N{MINUS SIGN}")


def money(amount: float) -> str:
    """Format an amount with two decimals, or four if it is small."""
    return f"{amount:,.{4 if 0 < abs(amount) < 0.1 else 2}f}".replace("-", "\N{MINUS SIGN}")


def duration(seconds: float) -> str:
    """Format a duration in the largest unit that it has two of, or exactly one."""
    name, size = next((one for one in UNITS if seconds >= 2 * one[1] or seconds == one[1]), UNITS[-1])
    return plural(round(seconds / size), name)


def ago(time: datetime, now: datetime) -> str:
    """Format a time relative to now, such as "3 hours ago" or "in 2 days"."""
    seconds = (now - time).total_seconds()
    return "just now" if abs(seconds) < 2 else f"{duration(seconds)} ago" if seconds > 0 else f"in {duration(-seconds)}"


def utc(time: datetime) -> str:
    """Format a time that is in UTC, to the minute."""
    return f"{time.day} {time:%b %Y, %H:%M} UTC"


def sentence(text: str) -> str:
    """Give a text a capital letter and a full stop, unless it is a question."""
    return f"{text[:1].upper()}{text[1:]}{'' if text.endswith(('.', '?')) else '.'}"


def web_address(url: str | None) -> str | None:
    """Return an HTTP or HTTPS URL, and None for any other, such as `javascript:`, which must not become a link."""
    return url if url and re.match(r"https?://[^\s/\\]", url, re.IGNORECASE | re.ASCII) else None
