import json
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from recommender import NotFound
from recommender.store.erasure import erasure
from recommender.store.undo import from_archive, from_tables
from tests.helpers import articles, sqlite_only, traffic
from tests.store.erasure.traces import traces
from tests.store.history import query, visits

TABLES = (
    *("impressions", "outcomes", "profiles", "eligible_sets", "days", "tallies", "ignored", "exclusions"),
    *("imported_files", "imports", "import_batches", "loose_files"),
)
STEPS = (
    *((from_tables, "delete_batches"), (from_archive, "_shrink_batches")),
    *((from_archive, "delete_rows"), (erasure, "erase_remains")),
)
QUERIES = (
    *(f"SELECT * FROM {name}" for name in TABLES),
    "SELECT user_id, article_id, clicked FROM reads",
    "SELECT article_id, first_seen FROM current_articles",
    "SELECT day, sum(size) FROM batches WHERE size > 0 GROUP BY day",
)


def write(name, rows, header="shown_at,article_id,user_id,clicked,plan"):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    return name


def good_rows(start, every=4):
    return [(start + 30 * n, f"a{n % 6}", f"u{n % 21}", int(n % every == 0), "gold") for n in range(120)]


def bad_rows(start):
    """Of three days, with known and new readers, an unknown article and a personal attribute."""
    readers = [*(f"u{n}" for n in range(30)), "zqxv"]
    articles = [*(f"a{n}" for n in range(6)), "zqxv-article"]
    return [
        (start + 700 * n + 0.5, articles[n % 7], readers[n % 31], int(n % 5 > 0), "zqxv@example.com")
        for n in range(300)
    ]


def state(service, sql):
    """All that is stored of the log, and what a refresh makes of it."""
    kind = service.refresh().kind
    found = {
        text: sorted(str([bytes(one) if isinstance(one, memoryview) else one for one in row]) for row in sql(text))
        for text in QUERIES
    }
    if any(Path("archive").glob("*/*")):
        found["archive"] = query("archive", "FROM FILES ORDER BY impression_id")
    return kind, found, [rate for user in ({}, {"plan": "gold"}) for rate in service.predict(user).values()]


def assert_restored(service, sql, before):
    kind, found, rates = state(service, sql)
    for text, rows in before[1].items():
        assert found[text] == rows, text
    assert (kind, rates) == ("refit", pytest.approx(before[2], rel=1e-6))
    assert traces(sql, "zqxv") == set()


@pytest.fixture
def start(clock):
    return int((clock() - timedelta(days=2, hours=6)).timestamp())


@pytest.fixture
def site(open_service, clock, start):
    service = open_service(archive_url="archive", learn_click_delays=False)
    service.put_articles(articles(6))
    service.import_log(write("good.csv", good_rows(start + 86_400)))
    visits(service, clock, np.random.default_rng(0), 100)
    service.record_reads([{"user_id": "u3", "article_id": f"a{n}"} for n in range(3)])
    clock.advance(days=1)
    service.refit()
    return service


def import_bad(site, start):
    """It also adds clicks to the good file's impressions."""
    rows = bad_rows(start) + good_rows(start + 86_400, every=2)
    return site.import_log(write("bad.csv", rows), force=True)


def test_an_undone_import_leaves_no_trace_and_can_be_repeated(site, sql, clock, start):
    before = state(site, sql)
    imported = import_bad(site, start)
    assert (imported.id, imported.impressions, imported.clicks) == (2, 300, 270)
    assert [(one.id, one.file, one.forced) for one in site.imports()] == [(1, "good.csv", False), (2, "bad.csv", True)]
    assert state(site, sql)[2] != pytest.approx(before[2], rel=0.1)
    assert site.undo_import(2).clicks == 270
    assert_restored(site, sql, before)
    with pytest.raises(NotFound, match="no import 2"):
        site.undo_import(2)
    traffic(site, clock, lambda *_: 0.2, 50)  # The import had the latest epoch, which must not be given out again.
    assert site.refresh().impressions == 50
    assert site.import_log("good.csv").repeated
    again = import_bad(site, start)
    assert (again.id, again.impressions, again.clicks) == (3, 300, 270)


def then_interrupt(work, *arguments, **keywords):
    work(*arguments, **keywords)
    raise KeyboardInterrupt


def test_an_archived_import_is_undone_even_if_that_is_interrupted(site, sql, clock, start, monkeypatch):
    live = sorted(sql("SELECT impression_id, reward FROM impression_log"))
    before = state(site, sql)
    import_bad(site, start)
    clock.advance(days=9)
    assert site.archive.move().impressions == len(live) + 300
    site.refresh()
    for step in STEPS:
        with monkeypatch.context() as patched:
            patched.setattr(*step, partial(then_interrupt, getattr(*step)))
            with pytest.raises(KeyboardInterrupt):
                site.undo_import(2)
        assert site.imports()[-1].undoing
    site.undo_import(2)
    assert query("archive", "SELECT impression_id, reward FROM FILES ORDER BY ALL") == live
    assert len(site.archive.verify()) == len(list(Path("archive").glob("*/*"))) == 2
    kind, found, _ = state(site, sql)
    moved = ("impressions", "outcomes", "ignored")
    assert [text for text in QUERIES if found[text] != before[1][text] and not text.endswith(moved)] == []
    assert (kind, site.refit().impressions, traces(sql, "zqxv")) == ("refit", len(live), set())
    assert site.import_log("bad.csv", force=True).impressions == 300


@sqlite_only
def test_a_file_that_overlapped_an_undone_one_can_be_imported_again(service, sql, start):
    rows = good_rows(start)
    first = service.import_log(write("first.csv", rows[:80]))
    service.import_log(write("second.csv", good_rows(start, every=2)[40:]))
    assert service.import_log(write("within.csv", rows[:10])).id is None
    service.undo_import(first.id)
    assert (sql.count("impressions"), sql.count("outcomes")) == (40, 20)
    assert [service.import_log(name).impressions for name in ("second.csv", "within.csv")] == [40, 10]


@sqlite_only
def test_articles_get_back_their_age(service, sql, clock, start):
    early = service.import_log(write("early.csv", [(start, name, "u", 0, "") for name in ("a0", "a1", "gone")]))
    late = service.import_log(write("late.csv", [(start + 60, "a0", "u", 0, "")]))
    service.put_articles(articles(2))
    now, ages = clock().timestamp(), "SELECT article_id, first_seen FROM current_articles ORDER BY 1"
    service.undo_import(early.id)
    assert sql(ages) == [("a0", start + 60), ("a1", now)]
    service.undo_import(late.id)
    assert sql(ages) == [("a0", now), ("a1", now)]
    assert service.predict().keys() == {"a0", "a1"}


@sqlite_only
def test_reads_are_found_after_a_merge(service, sql, start):
    service.import_log(write("log.csv", [(start, "a1", "guest", 1, ""), (start, "a2", "guest", 0, "")]))
    service.merge_users("guest", "member")
    service.undo_import(1)
    assert (sql.count("reads"), sql.count("ignored")) == (0, 0)


@sqlite_only
def test_a_robot_that_only_the_file_made_is_no_longer_excluded(site, start):
    rows = [(start + n, f"a{n % 6}", "u1" if n % 4 else f"v{n}", int(n % 4 > 0), "") for n in range(800)]
    imported = site.import_log(write("robot.csv", rows), force=True)
    assert [one.user_id for one in site.exclusions()] == ["u1"]
    site.undo_import(imported.id)
    assert site.exclusions() == []


@sqlite_only
def test_dsjson_goes_with_its_actions_and_contexts(site, sql):
    before = state(site, sql)
    context = {"email": "zqxv", "_multi": [{"_tag": "zqxv-1"}, {"_tag": "zqxv-2", "topic": "zqxv"}]}
    line = {"_label_cost": -1, "_label_probability": 0.5, "_labelIndex": 0, "a": [1, 2], "p": [0.5, 0.5]}
    Path("log.dsjson").write_text(
        json.dumps(line | {"EventId": "zqxv", "Timestamp": "2026-03-01T09:00:00Z", "c": context})
    )
    imported = site.import_log("log.dsjson")
    site.refresh()
    site.undo_import(imported.id)
    assert_restored(site, sql, before)


@sqlite_only
def test_the_commands(command_line, url, start, monkeypatch):
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    assert "This is import 1." in command_line(f"log import --force {write('old.csv', good_rows(start))}")
    assert "old.csv" in command_line("log imports")
    assert "120 impressions and 30 clicks" in command_line("log undo 1")
    assert command_line("log imports --json") == []
    assert "no import 1" in command_line("log undo 1", fails=True)
