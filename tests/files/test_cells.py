"""Lists, numbers and times in cells, as other programs write them."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from recommender import InvalidInput
from recommender.files import times
from recommender.files.options import FileOptions
from recommender.files.table import open_table
from recommender.files.uplift import read_trial
from tests.helpers import as_json, sqlite_only

TAGS = [
    "sea|sail",
    " sea | sail |",
    '["sea", "sail"]',
    "['sea', 'sail']",
    "sea, sail",
    '{sea,"sail"}',
    "[Video]",
    "['sea' 'sail']",
]
BOTH = ["sea", "sail"]
MOMENT = datetime(2026, 1, 14, 21, 30, tzinfo=UTC).timestamp()
TIMES = [
    "2026-01-14 21:30:00.000000 UTC",
    "2026-01-14 22:30:00+01",
    "2026-01-14 22:30:00 Europe/Paris",
    "2026-01-14 22:30:00 +0100 CET",
    "2026-01-14T22:30+01:00[Europe/Paris]",
    "2026-01-14 9:30 PM",
    "20260114T213000",
    "20260114T223000+0100",
    "202601142130",
    "20260114213000",
    "2026:01:14 21:30:00",
    "2026/01/14 21:30",
    "Wed Jan 14 2026 22:30:00 GMT+0100 (Central European Standard Time)",
    "Wed Jan 14 21:30:00 2026",
    "Wed Jan 14 22:30:00 2026 +0100",
    "Wed Jan 14 21:30:00 +0000 2026",
    "Wed Jan 14 21:30:00 UTC 2026",
    "Wed, 14 Jan 2026 16:30:00 -0500 (EST)",
    "[14/Jan/2026:22:30:00 +0100]",
    "14-JAN-26 09.30.00.000000000 PM",
    "Jan 14 2026  9:30PM",
    "Jan. 14, 2026, 9:30 p.m.",
    "Jan 14, 2026 @ 21:30:00.000",
    "Wednesday, January 14th, 2026 at 9:30\u202fpm",
    "1/14/2026 10:30:00 PM +01:00",
    "1/14/2026 9:30:00 PM UTC",
    "/Date(1768426200000+0100)/",
    "1768426200",
]


def column(cells, header="id,tags"):
    """Save a file whose first column counts its rows, and whose second has the cells."""
    rows = "".join('k{},"{}"\n'.format(index, cell.replace('"', '""')) for index, cell in enumerate(cells))
    Path("a.csv").write_text(f"{header}\n{rows}", encoding="utf-8")
    return "a.csv"


def stored(service, count, name="tags"):
    return [service.get_article(f"k{index}").attributes.get(name) for index in range(count)]


def read_times(cells, **options):
    with open_table(Path(column(cells, "id,at")), FileOptions(**options), ["id", "at"], []) as table:
        found = table.connection.execute(f"SELECT {times.seconds(table, ['at'])[0]} FROM cells").fetchall()
    return {cell: seconds for cell, (seconds,) in zip(cells, found, strict=True)}


@sqlite_only
def test_lists_are_split_and_a_note_names_the_option_for_commas(url, service, command_line, monkeypatch):
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    printed = command_line(f"articles import {column(TAGS)}")
    assert "line 6, column 'tags': 'sea, sail' was read as one value. If it is a list, pass --list 'tags=,'" in printed
    assert stored(service, 8) == [*[BOTH] * 4, *TAGS[4:]]
    assert "Note" not in command_line("articles import a.csv --list Tags=,")
    assert stored(service, 6) == [BOTH] * 6
    service.import_articles("a.csv", lists={"tags": ""})
    assert stored(service, 8) == [one.strip() for one in TAGS]
    assert "has no column 'tag'" in command_line("articles import a.csv --list tag=,", fails=True)


@sqlite_only
def test_text_in_json_is_split_only_when_asked(service):
    Path("a.json").write_text(json.dumps([{"id": "k0", "tags": "sea|sail"}, {"id": "k1", "tags": ["a,b", "c"]}]))
    assert "--list 'tags=|'" in service.import_articles("a.json").notes[0]
    assert stored(service, 1) == ["sea|sail"]
    service.import_articles("a.json", lists={"tags": "|"})
    assert stored(service, 2) == [BOTH, ["a,b", "c"]]


@sqlite_only
def test_a_log_and_a_trial_have_lists_too(service, sql):
    Path("log.csv").write_text('shown_at,article_id,clicked,likes,user\n2026-01-02,k,0,b|a,"{""x"": ""1|2""}"\n')
    service.import_log("log.csv")
    assert as_json(sql.one("SELECT visitor_attributes FROM impression_log")) == {"likes": ["a", "b"], "x": "1|2"}
    Path("t.csv").write_text("arm,y,likes\nc,0,b|a\nt,1,A;b\nt,1,\"['a', 'b']\"\n")
    trial = read_trial(Path("t.csv"), FileOptions(lists={"likes": ";"}), "arm", "c", None, "y")
    assert trial.columns["likes"].tolist() == ["a,b"] * 3


@sqlite_only
def test_a_stray_cell_among_numbers_is_named(service):
    for stray in ("a dozen", "[unknown]", "1,5"):
        with pytest.raises(InvalidInput, match=r"line 3, column 'pages': .* is not a number.* --as-text 'pages'"):
            service.import_articles(column(["40", stray, "8.25", "3.5", "n/a"], "id,pages"))
    Path("log.csv").write_text("shown_at,article_id,clicked,n\n2026-01-02,k,0,few\n2026-01-02,k,0,3\n")
    with pytest.raises(InvalidInput, match="line 2, column 'n': 'few' is not a number"):
        service.import_log("log.csv")
    for cells, options in (
        (["2.0", "beta"], {"as_text": ["Pages"]}),
        (["10115", "01067", "80331", "SW1"], {}),
        (["S", "M", "12"], {}),
    ):
        service.import_articles(column(cells, "id,pages"), **options)
        assert stored(service, len(cells), "pages") == cells


@sqlite_only
def test_marks_for_nothing_are_empty_in_every_optional_column(service, sql):
    marks = ["n/a", "N/A", "#N/A", "NA", "None", "-"]
    assert service.import_articles(column([*marks, "2.5"], "id,value")).articles == 7
    assert [service.get_article(f"k{index}").value for index in range(7)] == [*[1] * 6, 2.5]
    rows = [{"id": "k0", "value": "n/a", "expires_at": "0000-00-00 00:00:00"}, {"id": "k1", "value": "3"}]
    Path("a.json").write_text(json.dumps(rows))
    service.import_articles("a.json")
    assert [(one.value, one.expires_at) for one in map(service.get_article, ("k0", "k1"))] == [(1, None), (3, None)]
    lines = "".join(f"2026-01-02,k0,0,{mark},{mark},{mark}\n" for mark in marks)
    Path("log.csv").write_text(f"shown_at,article_id,clicked,propensity,position,user_id\n{lines}")
    service.import_log("log.csv")
    assert sql("SELECT propensity, position, user_id FROM impression_log") == [(None, 1, None)] * 6


def test_times_as_programs_write_them():
    assert read_times(TIMES) == dict.fromkeys(TIMES, MOMENT)


def test_what_is_ambiguous_or_no_time_is_not_read():
    cells = ["2026-01-14 21:30:00 IST", "Wed Jan 14 21:30:00 CST 2026", "14 Jan 2026 9:30 pm BST", "21:30", "Jan 14"]
    cells += ["2026-01-14 13:30 PM", "202613012130", "2026-01-14 later"]
    assert read_times(cells) == dict.fromkeys(cells)


@pytest.mark.parametrize("cell", ["Fri, 02/01/2026", "[02/01/2026 09:30]", "02 01 2026"])
def test_day_and_month_are_never_guessed(cell):
    with pytest.raises(InvalidInput, match=r"is ambiguous.*--date-order"):
        read_times([cell])


def test_a_format_reads_any_other_time():
    cells = ["2026011422h30", "2026-01-14 22:30:00"]
    assert read_times(cells, time_format="%Y%m%d%Hh%M", timezone="Europe/Paris") == dict.fromkeys(cells, MOMENT)
    with pytest.raises(InvalidInput, match=r"time_format: .*%Q"):
        read_times(cells, time_format="%Q")
