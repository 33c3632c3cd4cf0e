import json
import re
import shutil
import signal
import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import duckdb
import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from recommender import Conflict, Expired, InvalidInput, NotFound, Unavailable
from recommender.cli import recommender
from recommender.store.archive import moving, parquet
from recommender.store.engine.database import Database
from recommender.store.log import batches, rows
from tests.helpers import ROOT, articles, as_json, as_time, environment, sqlite_only
from tests.store.history import all_ids, assert_same, old_rows, query, results, visits, write_log


def test_results_are_the_same_from_the_archive(site, sql, open_service):
    before, ids = results(site, sql), all_ids(sql)
    assert before["evaluation"].estimates["replay"]
    assert before["delays"]
    cutoff = site.evaluate("uniform", until=datetime(2026, 3, 15, 9, 20, 25, tzinfo=UTC))
    assert site.archive.move(until=datetime(2026, 3, 15, 12, tzinfo=UTC)).days == [
        date(2026, 3, day) for day in (12, 13, 14)
    ]
    assert_same(before, results(site, sql))
    done = site.archive.move()
    assert (len(done.days), done.files, done.waiting) == (2, 4, {})
    assert_same(before, results(open_service(uniform_share=0.3), sql))  # a host that was told of no archive
    assert site.evaluate("uniform", until=datetime(2026, 3, 15, 9, 20, 25, tzinfo=UTC)) == cutoff

    assert all_ids(sql) == ids
    assert sql.count("impressions") == sql.count("impression_log") <= 300
    assert sql.count("replies WHERE items <> '[]'") == sql.count("impression_log WHERE position = 1")
    assert not sql.count("moved_batches")
    assert sql.one("SELECT count(*) FROM batches WHERE file IS NOT NULL AND day = 20526") == 4  # two minutes, two arms
    assert site.archive.move().files == 0
    assert [one.day for one in site.archive.files(*(datetime(2026, 3, day, tzinfo=UTC) for day in (13, 14)))] == [20525]


def test_the_files_say_what_the_view_said(site, sql):
    view = {row.impression_id: row._asdict() for row in sql("SELECT * FROM impression_log")}
    site.archive.move()
    stored = [row for file in site.archive.files() for table in parquet.groups(file) for row in table.to_pylist()]
    assert len(stored) == len(view) - sql.count("impressions") > 3000
    for row in stored:
        wanted = view[row["impression_id"]]
        assert wanted.keys() - row.keys() == {
            "settled",
            "attributes",
            "weight",
            "excluded",
            "exclusion_id",
            "exclusion_cause",
        }
        for name in wanted.keys() & row.keys():
            if name.endswith("_at") and row[name]:
                assert abs(as_time(wanted[name]) - row[name]).total_seconds() < 1e-3
            else:
                read = as_json if name.endswith("_attributes") else lambda same: same
                assert read(row[name]) == read(wanted[name]), name


@sqlite_only
def test_the_documented_queries_run(site, sql):
    total = sql("SELECT count(*), sum(clicked) FROM impression_log")
    site.archive.move()
    connection, text = duckdb.connect(), (ROOT / "docs/archive.md").read_text()
    found = [connection.execute(one).fetchall() for one in re.findall(r"```sql\n(.*?)```", text, re.DOTALL)]
    assert all(found[1:])
    archived = connection.execute("SELECT count(*), sum(clicked) FROM archived").fetchall()
    assert np.add(archived, sql("SELECT count(*), sum(clicked) FROM impression_log")).tolist() == [list(total[0])]


def test_a_reader_that_listed_its_batches_before_they_moved_gets_each_row_once(site, url, monkeypatch):
    site.refresh()
    database, names = Database(url), ("batch", "reader", "shown_at", "propensity", "article_version", "reward")
    with database.read() as session:
        listed = batches.sealed(session, batches.Span(0, 99))[::2]

    def read():
        found = [one(database, listed, names).values() for one in (rows.impressions, rows.outcomes)]
        return [sorted(zip(*one, strict=True)) for one in found]

    before, delete, seen = read(), moving.delete_moved, []
    monkeypatch.setattr(moving, "delete_moved", lambda *sent: (seen.append(read()), delete(*sent), seen.append(read())))
    site.archive.move(until=datetime(2026, 3, 15, tzinfo=UTC))
    assert len(seen) > 6
    assert all(one == before for one in seen)

    monkeypatch.setattr(moving, "delete_moved", delete)
    select = rows._select
    monkeypatch.setattr(
        rows, "_select", lambda *sent: (site.archive.move(), select(*sent))[1]
    )  # in the midst of a read
    assert read() == before
    database.close()


KILLED = """
import os, sys
from recommender import Recommender
from recommender.store.archive import moving
from recommender.store.engine import steps
module, name, calls = {"moving": moving, "steps": steps, "os": os}[sys.argv[1]], sys.argv[2], [0] * int(sys.argv[3])
real, steps.WRITTEN = getattr(module, name), 100
def dying(*sent):
    return real(*sent) if calls and not calls.pop() else os.kill(os.getpid(), 9)
service = Recommender()
setattr(module, name, dying)
service.archive.move("archive")
"""


@pytest.mark.slow
def test_it_can_be_killed_at_any_step_and_run_again(site, sql, url):
    before, ids = results(site, sql), all_ids(sql)
    for step in ("os replace 0", "moving switch 1", "steps write 5"):
        killed = subprocess.run([sys.executable, "-c", KILLED, *step.split()], env=environment(url), check=False)
        assert killed.returncode == -signal.SIGKILL
    assert sql.count("moved_batches")
    assert_same(before, results(site, sql))
    site.archive.move()
    assert_same(before, results(site, sql))
    assert all_ids(sql) == ids
    assert sorted(map(str, Path.cwd().glob("archive/*/*"))) == sorted(one.url for one in site.archive.files())


@sqlite_only
def test_nothing_is_deleted_unless_it_was_written_and_read_back(site, sql, monkeypatch):
    count = sql.count("impressions")
    Path("taken").touch()
    with pytest.raises(Unavailable, match="cannot be written"):
        site.archive.move("taken")
    write = parquet.pq.ParquetWriter.write_table
    monkeypatch.setattr(parquet.pq.ParquetWriter, "write_table", lambda it, table, **more: write(it, table[1:], **more))
    with pytest.raises(Unavailable, match="read back differs"):
        site.archive.move()
    assert (sql.count("impressions"), site.archive.files(), list(Path().glob("archive/*/*"))) == (count, [], [])


def test_a_day_that_gets_a_click_meanwhile_waits(service, open_service, clock, sql, monkeypatch):
    service.put_articles(articles(2))
    shown = service.recommend("u1").items[0]
    clock.advance(days=7, hours=14)
    assert service.archive.move("archive").days == []  # the end of its day is within the horizon
    clock.advance(hours=1)
    patient, write = open_service(attribution_days=30), parquet.write
    with monkeypatch.context() as patch:
        patch.setattr(parquet, "write", lambda *sent: (write(*sent), patient.click(shown.impression_id))[0])
        assert list(service.archive.move("archive").waiting) == [date(2026, 3, 14)]
    assert service.archive.move("archive").impressions == 1
    assert query("archive", "SELECT clicked FROM FILES") == [(1,)]
    assert service.refresh().clicks == 1


def test_old_links_and_recent_clicks_still_work(service, clock, sql):
    service.put_articles([{"id": name, "url": f"/{name}"} for name in "ab"])
    clicked, other = service.recommend("u1", count=2).items
    service.click(clicked.impression_id)
    clock.advance(days=9)
    service.archive.move("archive")
    assert service.url_of(other.impression_id) == f"/{other.article_id}"
    with pytest.raises(NotFound):
        service.url_of(other.impression_id[:12] + "0" * 20)
    with pytest.raises(Expired):
        service.click(other.impression_id)
    assert [one.article_id for one in service.recommend("u1", count=2).items] == [other.article_id]
    clock.advance(days=22)
    service.archive.move("archive")
    assert sql.count("outcomes") == sql.count("impressions") == 0


def write_again(path, notes, change=lambda table: table):
    """With checksums that hold, as they do when the harm is to a page's header or to the footer."""
    with pq.ParquetFile(path) as stored:
        tables = [stored.read_row_group(index) for index in range(stored.num_row_groups)]
    with pq.ParquetWriter(path, parquet.SCHEMA, write_page_checksum=True) as writer:
        writer.add_key_value_metadata(notes)
        for table in tables:
            writer.write_table(change(table))


@sqlite_only
def test_a_changed_value_in_any_column_is_an_error(site):
    site.archive.move()
    file = site.archive.files()[2]
    path = Path(file.url)
    whole, wanted = path.read_bytes(), parquet.read(file, parquet.SCHEMA.names)
    notes = {key: pq.read_metadata(path).metadata[key] for key in (b"format", b"name", b"digests")}
    write_again(path, notes)
    assert parquet.read(file, parquet.SCHEMA.names).equals(wanted)
    for place, field in enumerate(parquet.SCHEMA):
        other = pa.array([b"77" if field.type == pa.binary() else 77]).cast(field.type)

        def change(table, place=place, field=field, other=other):
            return table.set_column(place, field, pa.chunked_array([*table[place][:-1].chunks, other]))

        path.write_bytes(whole)
        write_again(path, notes, change)
        with pytest.raises(Unavailable, match="not those that were written"):
            parquet.read(file, [field.name])


@sqlite_only
def test_a_file_without_digests_is_read(site, sql):
    before = results(site, sql)
    site.archive.move()
    for file in site.archive.files():
        write_again(file.url, {"format": "1", "name": Path(file.url).name})
    assert_same(results(site, sql), before)


@sqlite_only
def test_a_damaged_or_missing_file_is_an_error(site, sql):
    site.archive.move()
    before, (path, other) = results(site, sql), (Path(one.url) for one in site.archive.files()[2:4])
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    database = Database(site.settings.database_url)
    with database.read() as session:
        listed = batches.sealed(session, batches.Span(0, 99))
    listed, names = listed[listed.files == 3], ("batch", "reader", "shown_at", "profile", "reward")
    wanted = np.array(list(rows.impressions(database, listed, names).values()))
    for place in rng.integers(len(whole), size=150).tolist():
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :])
        try:
            assert np.array_equal(list(rows.impressions(database, listed, names).values()), wanted)
        except Unavailable:
            refused += 1
    database.close()
    assert refused > 10
    for harm in (lambda: path.write_bytes(whole[:-100]), lambda: shutil.copy(other, path), path.unlink):
        harm()
        for work in (site.refit, lambda: site.evaluate("uniform"), site.archive.verify, lambda: site.erase_user("u1")):
            with pytest.raises(Unavailable, match=path.name):
                work()
    assert site.recommend("u1").items
    path.write_bytes(whole)
    Path("archive").rename("elsewhere")
    assert len(site.archive.relocate("elsewhere")) == len(site.archive.verify())
    assert results(site, sql)["evaluation"] == before["evaluation"]


def test_imports_and_exclusions_reach_archived_days(site, sql):
    site.archive.move()
    learnt = site.refit()
    again = site.import_log(write_log("again.csv", [*old_rows(every=1), "1773316801,a1,new,1,0.1666,f"]))
    assert (again.impressions, again.clicks, again.archived_clicks) == (1, 1, 200)
    assert site.archive.move().impressions == 1
    refreshed = site.refresh()
    assert (refreshed.kind, refreshed.impressions, refreshed.clicks) == (
        "refit",
        learnt.impressions + 1,
        learnt.clicks + 1,
    )
    rule = site.exclude_from_learning("new")
    assert site.refresh().impressions == learnt.impressions
    site.undo_exclusion(rule)
    assert site.refresh().impressions == learnt.impressions + 1


@sqlite_only
def test_a_log_that_is_all_in_an_object_store_is_learnt_from(service, clock, sql, tmp_path):
    service.put_articles(articles(6))
    missed = visits(service, clock, np.random.default_rng(0))
    # As an earlier release filed a click that a second import brought: under a minute of its own.
    service.refresh()
    clock.advance(minutes=20)
    service.refresh()
    service.click(missed[0])
    sql("UPDATE batches SET last_shown = last_shown + 3600 WHERE size = 0")
    clock.advance(days=9)
    before = service.refit()
    service.archive.move(f"memory://{tmp_path.name}/")
    assert len(fsspec.filesystem("memory").glob(f"{tmp_path.name}/day=2026-03-14/*")) == 1
    assert sql.count("impressions") == 0
    service.erase_user("u1")
    after = service.refit()
    assert (after.impressions, after.clicks) == (before.impressions, before.clicks)
    assert str(service.tune(0.2))
    assert service.recommend("u1").items


@sqlite_only
@pytest.mark.parametrize("place", [None, "", "nowhere://a", "memory://me:hunter2@a/b", "memory://a/b?sig=hunter2"])
def test_a_bad_place_is_refused_without_being_repeated(service, place):
    with pytest.raises(InvalidInput, match="archive_url") as refusal:
        service.archive.move(place)
    assert "hunter2" not in str(refusal.value)


@sqlite_only
def test_the_commands(url, service):
    service.import_log(write_log("old.csv", old_rows()))

    def run(line):
        return CliRunner().invoke(recommender, line.split(), env={"RECOMMENDER_DATABASE_URL": url}).output

    assert "would be lost" in run("archive memory://a")
    assert "no day" in run("archive old --until 2026-03-12")
    assert "Moved 300 impressions to 2 files" in run("archive old")
    assert json.loads(run("erase u1 u2 --json")) == {"impressions": 12, "files": 2}
    shutil.move("old", "new")
    assert "2 files" in run("archive new --relocate")
    assert run("archive --verify") == "Checked 2 files with 300 impressions.\n"
    lost, kept = service.archive.files()
    with pytest.raises(Conflict, match="is whole"):
        service.archive.abandon(lost.url)
    Path(lost.url).unlink()
    assert f"Gave up {lost.impressions} impressions" in run(f"archive --abandon {Path(lost.url).name}")
    assert service.refit().impressions == kept.impressions
    assert service.archive.move("new").impressions == 0
    assert service.refit().impressions == service.evaluate("uniform").impressions == kept.impressions
    assert query("new", "SELECT count(*) FROM FILES") == [(kept.impressions,)]
    assert service.archive.erase("u3").files == 1
