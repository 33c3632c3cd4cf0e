"""`reads import`, on files as analytics tools and spreadsheets save them."""

import json
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pytest

from recommender import InvalidInput
from recommender.files import reads_import
from tests.helpers import articles, as_time, sqlite_only

VIEWS = """user_id,article_id,read_at,referrer
007,a1,2026-01-14 09:30:00,search
u2,a2,2026-01-02 23:59:00,
,a1,2026-01-03 10:00:00,social
(not set),,2026-01-03 10:00:00,social
u2,gone,2026-01-04 10:00:00,search
"""
READS = [
    ("007", "a1", datetime(2026, 1, 14, 9, 30, tzinfo=UTC)),
    ("u2", "a2", datetime(2026, 1, 2, 23, 59, tzinfo=UTC)),
]


@pytest.fixture(autouse=True)
def small_chunks(service, monkeypatch):
    service.put_articles(articles(3))
    monkeypatch.setattr(reads_import, "READS_PER_CALL", 1)


def save(text, name="views.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def read_log(sql):
    rows = sql("SELECT user_id, article_id, read_at FROM read_log ORDER BY 1, 2")
    return [(user_id, article_id, as_time(read_at)) for user_id, article_id, read_at in rows]


def test_rows_are_recorded_or_counted_and_a_second_import_changes_nothing(service, sql, clock):
    imported = service.import_reads(save(VIEWS))
    assert imported == reads_import.ReadsImported(5, 2, 2, 1, ["gone"], 0)
    assert read_log(sql) == READS
    service.import_reads(save("user_id,article_id\nu3,a0\n", "undated.csv"))
    before = sql("SELECT * FROM reads ORDER BY user_id")
    clock.advance(days=1)
    assert service.import_reads("views.csv") == imported
    assert service.import_reads("undated.csv").undated == 1
    assert sql("SELECT * FROM reads ORDER BY user_id") == before


@sqlite_only
def test_other_formats_and_spellings_give_the_same_reads(service, sql):
    duckdb.read_csv(save(VIEWS)).write_parquet("views.parquet")
    lines = [{"userId": user, "articleId": name, "readAt": time.timestamp(), "x": {}} for user, name, time in READS]
    sheet = (
        "\ufeffPage views\n\nVisitor;Article ID;Time;Note;Note\n007;a1;14.01.2026 10:30;;\nu2;a2;03.01.2026 00:59;;\n"
    )
    for name, options in (
        ("views.parquet", {}),
        (save("\n".join(map(json.dumps, lines)), "views.jsonl"), {}),
        (save(sheet), {"columns": {"user_id": "Visitor", "read_at": "Time"}, "timezone": "Europe/Paris"}),
    ):
        sql("DELETE FROM reads")
        service.import_reads(name, **options)
        assert read_log(sql) == READS


@sqlite_only
def test_a_bad_row_is_named_and_nothing_is_stored(service, sql):
    for row, message in (
        ("z,,2026-01-05,", "'article_id': is empty"),
        ("z,\u3000,2026-01-05,", "'article_id': .* is blank"),
        (f"{'z' * 257},a1,2026-01-05,", "'user_id': .* is over 256 characters"),
        ("z,a1,yesterday,", "'read_at': 'yesterday' is not a time"),
        ("z,a1,2999-04-01,", "'read_at': '2999-04-01' is in the future"),
    ):
        with pytest.raises(InvalidInput, match=f"^views.csv: line 7, column {message}"):
            service.import_reads(save(f"{VIEWS}{row}\n"))
    assert read_log(sql) == []


@sqlite_only
def test_the_command_says_what_it_left_out(url, command_line, monkeypatch):
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    assert command_line(f"reads import {save(VIEWS)}") == (
        "Recorded 2 reads from 5 rows. Left out for having no user id: 2."
        " Left out as their articles are not in the catalogue: 1 (such as gone).\n"
    )
    monkeypatch.setenv("RECOMMENDER_READER_HISTORY", "0")
    assert "Recorded 0 reads from 5 rows. The setting reader_history is 0" in command_line("reads import views.csv")
    assert "has no column 'user_id'" in command_line(f"reads import {save('article_id')}", fails=True)


@sqlite_only
def test_times_under_another_name_are_not_taken_for_now(service, tmp_path):
    service.put_articles([{"id": "a1"}])
    (path := tmp_path / "views.csv").write_text("user_id,article_id,Event Date\nu1,a1,2019-03-14\n")
    with pytest.raises(InvalidInput, match="'Event Date' may hold the times"):
        service.import_reads(path)
    assert service.import_reads(path, columns={"read_at": "Event Date"}).undated == 0
    assert service.import_reads(path, ignore=["event date"]).undated == 1
