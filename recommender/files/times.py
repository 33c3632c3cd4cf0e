"""Reads times as people and programs spell them, with SQL that gives seconds since 1970."""

from collections.abc import Sequence

from recommender.files.table import Table

_NUMERIC_DATE = r"^(\d{1,2})[/.-](\d{1,2})[/.-]\d{2}"
_NAMED_MONTHS = ["%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]
_WITH_WEEKDAYS = ["%a %d %b %Y", "%A %d %B %Y", "%A %B %d %Y"]
_TIME_OF_DAY = r"[T ,]+(\d{1,2}:\d{2}.*)$"

NOT_A_TIME = "is not a time such as 2026-03-14 09:30 or 2026-03-14T09:30+01:00"


def seconds(table: Table, names: Sequence[str]) -> list[str]:
    """Return for each column SQL that is NULL where a cell is no time. All share one order of day and month."""
    order = "%d %m" if _day_first(table, names) else "%m %d"
    dates = [f"{order} %y", f"{order} %Y", "%Y %m %d", *_NAMED_MONTHS, *_WITH_WEEKDAYS]
    return [_seconds(table.text(name), dates) for name in names]


def _seconds(cell: str, dates: list[str]) -> str:
    date = f"try_strptime(regexp_replace(regexp_replace({cell}, '{_TIME_OF_DAY}', ''), '[-/., ]+', ' ', 'g'), {dates})"
    time = f"replace(regexp_extract({cell}, '{_TIME_OF_DAY}', 1), ',', '.')"
    twelve_hours = (
        f"strftime(try_strptime(replace({time}, '\u202f', ' '), ['%I:%M:%S %p', '%I:%M %p', '%I:%M%p']), '%H:%M:%S')"
    )
    with_seconds = rf"regexp_replace({time}, '^(\d+:\d+)([^:\d].*)?$', '\1:00\2')"
    clock = rf"coalesce({twelve_hours}, regexp_replace({with_seconds}, ' ([+-])', '\1'))"
    spelt = f"strftime({date}, '%Y-%m-%d') || ' ' || {clock}"
    iso = rf"CASE WHEN regexp_matches({cell}, '^\d{{4}}-\d\d-\d\d') THEN TRY_CAST({cell} AS TIMESTAMPTZ) END"
    number = f"TRY_CAST(replace({cell}, ',', '.') AS DOUBLE)"
    serial = f"TIMESTAMP '1899-12-30' + to_seconds(round({number} * 86400))"
    return rf"""CASE
        WHEN regexp_matches({cell}, '\d ?[A-Za-z]{{3,5}}$') AND NOT regexp_matches({cell}, '(UTC|GMT)$')
            THEN NULL  -- BST, IST and their like each stand for several zones
        WHEN regexp_matches({cell}, '^\d{{8}}T\d{{6}}Z$') THEN epoch(try_strptime({cell}, '%Y%m%dT%H%M%SZ'))
        WHEN NOT regexp_matches({cell}, '^\d+([.,]\d+)?([eE]\+?\d+)?$')
            THEN epoch_us(coalesce({iso}, TRY_CAST(trim({spelt}) AS TIMESTAMPTZ))) / 1e6
        WHEN regexp_matches({cell}, '^(19|20)(\d{{6}}|\d{{12}})$')
            THEN epoch(try_strptime({cell}, ['%Y%m%d%H%M%S', '%Y%m%d'])::TIMESTAMPTZ)
        WHEN {number} BETWEEN 2e4 AND 8e4 THEN epoch(({serial})::TIMESTAMPTZ)  -- a spreadsheet's count of days
        WHEN {number} BETWEEN 3e8 AND 1e10 THEN {number}
        WHEN {number} BETWEEN 3e11 AND 1e13 THEN {number} / 1e3
        WHEN {number} BETWEEN 3e14 AND 1e16 THEN {number} / 1e6
        WHEN {number} BETWEEN 3e17 AND 1e19 THEN {number} / 1e9
    END"""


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
        min(record) FILTER (one > 12 OR regexp_matches(cell, '^\d+\.')), min(record) FILTER (two > 12),
        min((record, place, cell)) FILTER (one <> two) FROM ({dated})""")
    if day_first is None and month_first is None and unclear:
        record, place, cell = unclear
        reason = f"{cell[:40]!r} is ambiguous: day or month could be first. Pass --date-order dmy or --date-order mdy"
        raise table.fault(record, names[place], reason)
    # Where rows disagree the earlier one stands, and the later is reported as no time.
    return month_first is None or (day_first is not None and day_first < month_first)
