"""Options that several commands have."""

from collections.abc import Callable
from datetime import UTC, datetime

import click


def time_option(name: str, explained: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    other = {"since": ["--from"], "until": ["--to"]}.get(name, [])
    return click.option(f"--{name}", *other, name, metavar="TIME", callback=_time, help=explained)


def _time(_context: click.Context, _option: click.Parameter, value: str | None) -> datetime | None:
    if value is None:
        return None
    try:
        time = datetime.fromisoformat(value)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise click.BadParameter("write it as 2026-03-14 or 2026-03-14T09:30+01:00") from None
