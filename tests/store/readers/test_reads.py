"""Recording reads and clicks, and reading them back for serving and for learning."""

from datetime import UTC, datetime, timedelta

import pytest

from recommender import InvalidInput, limits
from recommender.bandit.readers.history import CLICKED, EXCLUDED, article_key
from recommender.records import Read, ReadsRecorded
from recommender.serving import long_calls
from recommender.store.erasure import from_tables
from recommender.store.log import staging
from recommender.store.readers import imported_clicks, matrix
from tests.helpers import articles, as_time, sqlite_only
from tests.store.history import write_log
from tests.store.readers.looking import history, ignores_of, read, read_in_turn, reads_of, show


def test_a_read_is_stored_once_and_only_of_a_known_article(service, clock, sql):
    yesterday, start = clock() - timedelta(hours=20), clock()
    service.put_articles([*articles(3), {"id": "a3", "expires_at": yesterday}])
    service.retire_articles(["a2"])
    service.import_log(write_log("log.csv", ["1773316800,a4,,0,,"]))
    service.recommend("other", articles=[{"id": "inline"}])
    assert service.record_reads([]) == service.prepare_reads([]).wait() == ReadsRecorded(0, 0, [])
    unknown = ["inline", *(f"x{n}" for n in range(30)), "x0"]
    assert read(service, "u", "a2", "a3", "a4", "a4", *unknown) == ReadsRecorded(4, 32, unknown[:20])
    assert service.prepare_reads([Read("u", "a0", yesterday), Read("u", "x")]).wait() == ReadsRecorded(1, 1, ["x"])
    read(service, "u", "a1", read_at="2999-01-01T00:00:00Z")
    clock.advance(hours=1)
    read(service, "u", "a0", "a1")

    rows = sql("SELECT article_id, read_at, recorded_at, clicked, excluded, category FROM read_log ORDER BY 1")
    assert [(name, as_time(at), as_time(recorded), *rest) for name, at, recorded, *rest in rows] == [
        ("a0", yesterday, start, 0, 0, "news"),
        ("a1", start, start, 0, 0, "sports"),
        ("a2", start, start, 0, 0, "news"),
        ("a3", start, start, 0, 0, None),
        ("a4", start, start, 0, 0, None),
    ]
    assert history(service, "nobody") is None


@sqlite_only
def test_a_malformed_read_refuses_its_call(service, sql, monkeypatch):
    service.put_articles(articles(1))
    good = {"user_id": "u", "article_id": "a0"}
    early, naive = datetime(1, 1, 1, tzinfo=UTC), "2026-01-01T00:00:00"
    faults = [("user_id", " "), ("user_id", 7), ("article_id", "a\0"), ("read_at", naive), ("read_at", early), ("x", 1)]
    for field, value in faults:
        for record in (service.record_reads, service.prepare_reads):
            with pytest.raises(InvalidInput) as refused:
                record([good, good | {field: value}])
            assert refused.value.field == f"reads[1].{field}"
    monkeypatch.setattr(limits, "READS_PER_CALL", 2)
    for sent in (good, None, [good] * 3):
        with pytest.raises(InvalidInput, match=r"^reads: "):
            service.record_reads(sent)
    assert sql.count("reads") == 0
    assert service.record_reads(iter([good])).recorded == 1


def test_a_history_is_as_long_as_the_setting_allows(open_service, clock, sql, monkeypatch):
    monkeypatch.setattr(long_calls, "SMALL", 2)
    monkeypatch.setattr(long_calls, "PIECE", 3)
    service = open_service(reader_history=4)
    service.put_articles(articles(10))
    read_in_turn(service, clock, "u", [7, 1, 8, 2, 9, 3, 6])
    read_in_turn(service, clock, "u", [0])
    read_in_turn(service, clock, "v", [0])
    assert sorted(reads_of(service, "u")) == ["a6", "a7", "a8", "a9"]
    assert sorted(reads_of(service, "u", most=2)) == ["a8", "a9"]
    show(service, "u", "a0")
    clock.advance(hours=1)
    open_service(reader_history=2).refit()
    assert (sorted(reads_of(service, "u")), ignores_of(service, "u"), sql.count("reads")) == (["a8", "a9"], ["a0"], 3)

    impersonal = open_service(reader_history=0)
    assert read(impersonal, "w", "a1", "x") == ReadsRecorded(0, 1, ["x"])
    assert impersonal.prepare_reads([Read("w", "a1")]).wait().recorded == 0
    impersonal.click(show(impersonal, "w", "a2"))
    show(impersonal, "w", "a3")
    clock.advance(hours=1)
    impersonal.refresh()
    assert history(service, "w") is history(service, "u", most=0) is None
    impersonal.refit()
    assert sql.count("reads") == sql.count("ignored") == 0


def test_a_click_is_a_read(service):
    service.put_articles(articles(6))
    overtaken = show(service, "u", "a0")
    read(service, "u", "a0")
    service.click(overtaken, show(service, "u", "a1"), show(service, "u", "a2", learn=False))
    service.reward(show(service, "u", "a3"), 0.5)
    service.reward(show(service, "u", "a4"), 0)
    service.click(service.recommend("u", articles=[{"id": "a5"}]).items[0].impression_id)
    read(service, "u", "a1")
    assert reads_of(service, "u") == dict.fromkeys(["a0", "a1", "a3"], CLICKED)


def test_an_imported_click_is_a_read_once_its_import_has_succeeded(service, sql, monkeypatch):
    def fail(*_):
        raise KeyboardInterrupt

    rows = ["1773316800,a0,u,1,,", "1773316801,a1,u,0,,", "1773316802,a1,,1,,", "1773316803,a1,gone,1,,"]
    for module, name in ((staging.catalogue, "publish"), (imported_clicks, "_add")):
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            patched.setattr(module, name, fail)
            service.import_log(write_log("log.csv", rows))
        assert sql.count("reads") == 0
    assert service.import_log("log.csv").repeated
    assert sql("SELECT user_id, read_at, clicked FROM reads ORDER BY 1") == [
        ("gone", 1773316803, 1),
        ("u", 1773316800, 1),
    ]
    service.erase_user("gone")
    service.import_log(write_log("more.csv", [*rows, "1773316804,a2,gone,0,,", "1773316805,a2,u,1,,"]))
    assert (reads_of(service, "u"), reads_of(service, "gone")) == ({"a0": CLICKED, "a2": CLICKED}, {})


def test_a_click_during_an_erasure_leaves_no_read(service, sql, monkeypatch):
    service.put_articles(articles(3))
    early, late, last = (show(service, "u", f"a{n}") for n in range(3))
    anonymise = from_tables.anonymise

    def click_and_anonymise(*arguments):
        service.click(early)
        count = anonymise(*arguments)
        service.click(late)
        return count

    monkeypatch.setattr(from_tables, "anonymise", click_and_anonymise)
    service.erase_user("u")
    service.click(last)
    assert (sql.count("reads"), sql.count("outcomes")) == (0, 3)


def test_exclusions_flag_reads_and_keep_them_from_learning(service, clock, sql):
    service.put_articles(articles(3))
    for reader in ("u", "bot"):
        read_in_turn(service, clock, reader, range(3))
    start = clock() - timedelta(days=1)
    service.exclude_from_learning("bot")
    assert (set(reads_of(service, "u").values()), set(reads_of(service, "bot").values())) == ({0}, {EXCLUDED})
    rule = service.exclude_from_learning(since=start + timedelta(minutes=1), until=start + timedelta(minutes=2))
    assert reads_of(service, "u") == {"a0": 0, "a1": EXCLUDED, "a2": 0}
    assert sql.one("SELECT sum(excluded) FROM read_log") == 4
    assert sorted(matrix.matrix(service._database, 100).ids.values()) == ["a0", "a2"]
    service.undo_exclusion(rule)
    assert set(reads_of(service, "u").values()) == {0}


def test_the_matrix_has_whole_histories_of_the_latest_readers(service, clock, monkeypatch):
    monkeypatch.setattr(matrix, "READERS_AT_ONCE", 2)
    service.put_articles(articles(9))
    assert [len(part) for part in matrix.matrix(service._database, 10)] == [0] * 5
    for reader, numbers in (("back", [0]), ("old", [1, 2]), ("tied", [3]), ("tied too", [4, 5])):
        read_in_turn(service, clock, reader, numbers)
    clock.advance(seconds=1)
    service.click(show(service, "back", "a8"))

    def rows(most, until=None):
        found = matrix.matrix(service._database, most, until)
        assert set(found.ids) == set(found.article.tolist())
        names = [found.ids[key] for key in found.article.tolist()]
        return [
            "".join(sorted(n for n, r in zip(names, found.reader, strict=True) if r == row))
            for row in sorted(set(found.reader))
        ]

    assert rows(100) == ["a0a8", "a4a5", "a3", "a1a2"]
    assert (rows(0), rows(2), rows(3), rows(5)) == ([], ["a0a8"], ["a0a8", "a4a5"], ["a0a8", "a4a5", "a3"])
    assert rows(100, clock().timestamp() - 86401 + 180) == ["a0", "a1a2"]
    found = matrix.matrix(service._database, 100)
    assert (found.article[found.clicked].tolist(), found.reader.dtype) == ([article_key("a8")], "int32")
    assert found.read_at[found.clicked].tolist() == [clock().timestamp()]
