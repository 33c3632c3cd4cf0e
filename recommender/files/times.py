"""Reads times as people and programs spell them, with SQL that gives seconds since 1970."""

from collections.abc import Sequence

import duckdb

from recommender.errors import InvalidInput
from recommender.files.formats import literal
from recommender.files.table import NO_DATE, Table

_WEEKDAY = "(?i:mon|tue|wed|thu|fri|sat|sun)[a-zA-Z]*[.,]?[\xa0\u202f ]+"
_NUMERIC_DATE = rf"^\[?(?:{_WEEKDAY})?(\d{{1,2}})[/., -]+(\d{{1,2}})[/., -]+\d\d"
_NAMED_MONTHS = ["%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %y", "%b %d %Y", "%B %d %Y", "%Y %b %d"]
_TIME_OF_DAY = r"[T ,]+(\d{1,2}:\d{2}.*)$"
# Each pattern is replaced in turn, until what a program wrote is a date, a time of day and an offset.
_REWRITES = [
    ("[\xa0\u202f ]+", " "),
    (r"^\[(.*)\]$", r"\1"),  # a web server's log
    (f"^{_WEEKDAY}", ""),
    (r"^(\d{1,2}/[A-Za-z]{3}/\d{4}):", r"\1 "),
    (r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"),  # ISO without its marks
    (r"^(\d{4}):(\d\d):(\d\d) ", r"\1-\2-\3 "),  # Exif
    (r"^([A-Za-z]{3} \d{1,2}) (\d\d:\d\d:\d\d)( \S+)? (\d{4})", r"\1 \4 \2\3"),  # ctime, git and Twitter
    (r"(\d[T ]\d{1,2})\.(\d\d)\.(\d\d)\b", r"\1:\2:\3"),  # Oracle
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (r"(?i)\bsept\b", "Sep"),
    (r" (at|@) ", " "),
    (r"(?i)(\d) ?([ap])\.?m\b\.?", r"\1 \2m"),
    (r"(Z|[-+]\d\d:?\d\d) ?(\(.*\)|\[.*\]|[A-Za-z]{3,5})$", r"\1"),  # the zone's name after its offset
    (r"(\d|m) ?(?:GMT|UTC)? ?([-+]\d\d:?\d\d)$", r"\1\2"),
]
_TWELVE_HOURS = r"^(.*) ([apAP]m)"

NOT_A_TIME = "is not a time such as 2026-03-14 09:30 or 2026-03-14T09:30+01:00 (--time-format names another form)"


def seconds(table: Table, names: Sequence[str]) -> list[str]:
    """Return for each column SQL that is NULL where a cell is no time. All share one order of day and month."""
    if form := table.options.time_format:
        return [_in_format(table, table.text(name), form) for name in names]
    order = "%d %m" if _day_first(table, names) else "%m %d"
    dates = [f"{order} %y", f"{order} %Y", "%Y %m %d", *_NAMED_MONTHS]
    return [_seconds(table.text(name), dates) if name in table.columns else "NULL::DOUBLE" for name in names]


def leave_out_unset(table: Table, name: str, reason: str) -> None:
    """Leave out the rows whose time is 0000-00-00, which is otherwise taken for an empty cell."""
    if column := table.columns.get(name):
        table.keep(f"regexp_full_match({column.text}, '{NO_DATE}') IS NOT TRUE", reason)


def _in_format(table: Table, cell: str, form: str) -> str:
    """Return SQL for times in the user's format. Those that the file stores as times come as ISO text."""
    try:
        table.one(f"SELECT try_strptime('', {literal(form)})")
    except duckdb.Error as error:
        raise InvalidInput(str(error).splitlines()[0].partition(": ")[2], "time_format") from None
    return f"epoch_us(coalesce(try_strptime({cell}, {literal(form)})::TIMESTAMPTZ, {_iso(cell)})) / 1e6"


def _iso(cell: str) -> str:
    """Return SQL for times in ISO 8601. A zone such as BST or IST stands for several, so it is not read."""
    plain = r"\d{4}-\d\d-\d\d([T ][\d:.]+(Z|[-+][\d:]+| ?(UTC|GMT)| [A-Za-z]+/[A-Za-z_/-]+)?)?"
    return f"CASE WHEN regexp_full_match({cell}, '{plain}') THEN TRY_CAST({cell} AS TIMESTAMPTZ) END"


def _spelt(cell: str, dates: list[str]) -> str:
    """Return SQL that writes a time in ISO 8601. Each `lambda` names a value, so that it is worked out only once."""
    for pattern, replacement in _REWRITES:
        cell = f"regexp_replace({cell}, '{pattern}', '{replacement}', 'g')"
    date = f"try_strptime(regexp_replace(regexp_replace(whole, '{_TIME_OF_DAY}', ''), '[-/., ]+', ' ', 'g'), {dates})"
    time = f"replace(regexp_extract(whole, '{_TIME_OF_DAY}', 1), ',', '.')"
    time = rf"regexp_replace({time}, '^(\d+:\d+)([^:\d].*)?$', '\1:00\2')"
    twelve = f"try_strptime(regexp_extract(time, '{_TWELVE_HOURS}'), ['%I:%M:%S %p', '%I:%M:%S.%n %p'])"
    clock = f"coalesce(strftime({twelve}, '%H:%M:%S.%f') || regexp_replace(time, '{_TWELVE_HOURS}', ''), time)"
    clock = f"list_transform([{time}], lambda time: {clock})[1]"
    return f"list_transform([{cell}], lambda whole: trim(strftime({date}, '%Y-%m-%d') || ' ' || {clock}))[1]"


def _seconds(cell: str, dates: list[str]) -> str:
    spelt = f"list_transform([{_spelt('cell', dates)}], lambda iso: {_iso('iso')})[1]"
    number = "TRY_CAST(replace(cell, ',', '.') AS DOUBLE)"
    serial = f"TIMESTAMP '1899-12-30' + to_seconds(round({number} * 86400))"
    compact = "try_strptime(rpad(cell, 14, '0'), '%Y%m%d%H%M%S')"
    wrapped = r"^/Date\((\d+)([-+]\d{4})?\)/$"  # .NET's JSON
    others = rf"""CASE
        WHEN prefix(cell, '/') THEN TRY_CAST(regexp_extract(cell, '{wrapped}', 1) AS DOUBLE) / 1e3
        WHEN NOT regexp_matches(cell, '^\d+([.,]\d+)?([eE]\+?\d+)?$') THEN epoch_us({spelt}) / 1e6
        WHEN regexp_matches(cell, '^(19|20)(\d{{6}}|\d{{10}}|\d{{12}})$') THEN epoch({compact}::TIMESTAMPTZ)
        WHEN {number} BETWEEN 2e4 AND 8e4 THEN epoch(({serial})::TIMESTAMPTZ)  -- a spreadsheet's count of days
        WHEN {number} BETWEEN 3e8 AND 1e10 THEN {number}
        WHEN {number} BETWEEN 3e11 AND 1e13 THEN {number} / 1e3
        WHEN {number} BETWEEN 3e14 AND 1e16 THEN {number} / 1e6
        WHEN {number} BETWEEN 3e17 AND 1e19 THEN {number} / 1e9
    END"""
    return f"list_transform([{cell}], lambda cell: coalesce(epoch_us({_iso('cell')}) / 1e6, {others}))[1]"


def _day_first(table: Table, names: Sequence[str]) -> bool:
    """Tell whether days come before months.

    The user settles it, or a number over 12, or dots, which are only written day first.
    """
    if table.options.date_order:
        return table.options.date_order == "dmy"
    dated = " UNION ALL ".join(
        f"""SELECT record, {index} AS place, {cell} AS cell, regexp_extract({cell}, '{_NUMERIC_DATE}', 1)::INT AS one,
            regexp_extract({cell}, '{_NUMERIC_DATE}', 2)::INT AS two
            FROM cells WHERE regexp_matches({cell}, '{_NUMERIC_DATE}')"""
        for index, cell in enumerate(map(table.text, names))
    )
    day_first, month_first, unclear = table.one(rf"""SELECT
        min(record) FILTER (one > 12 OR regexp_matches(cell, '^\D*\d+\.')), min(record) FILTER (two > 12),
        min((record, place, cell)) FILTER (one <> two) FROM ({dated})""")
    if day_first is None and month_first is None and unclear:
        record, place, cell = unclear
        reason = f"{cell[:40]!r} is ambiguous: day or month could be first. Pass --date-order dmy or --date-order mdy"
        raise table.fault(record, names[place], reason)
    # Where rows disagree the earlier one stands, and the later is reported as no time.
    return month_first is None or (day_first is not None and day_first < month_first)
