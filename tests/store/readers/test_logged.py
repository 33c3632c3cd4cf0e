"""Logging each request's history and signals, in the database and in the archive."""

import numpy as np
import pytest

from recommender import backups
from recommender.serving import entries
from recommender.store.archive import parquet
from recommender.store.log import batches, hidden, rows, whole_log
from tests.helpers import Sql, articles
from tests.store.erasure.traces import traces
from tests.store.readers.looking import history, read

SIGNALS = 2**63 - 1


@pytest.fixture(autouse=True)
def marked(monkeypatch):
    """Each slate but a stranger's is logged with the reader's id as its history."""
    write = entries._add_slates

    def mark(entry):
        if (reader := entry.impressions[0].user_id) == "stranger":
            return entry._replace(history=None)
        impressions = [one._replace(signals=SIGNALS) for one in entry.impressions]
        return entry._replace(impressions=impressions, history=f"\0history of {reader}".encode())

    monkeypatch.setattr(entries, "_add_slates", lambda session, batch, some: write(session, batch, [*map(mark, some)]))


def settled(service, clock):
    with service._database.read() as session:
        return batches.settled(session, clock().timestamp(), clock().timestamp())


def logged(service, clock, some=None):
    """Return each impression's history and signals, having checked that both ways of reading them agree."""
    database, now, some = service._database, clock().timestamp(), some or settled(service, clock)
    columns, contents = rows.impressions(database, some, ["history", "signals"]), rows.histories(database, some)
    assert set(contents) == set(columns["history"].tolist()) - {0}
    found = sorted(
        (contents.get(key, b""), code) for key, code in zip(*map(np.ndarray.tolist, columns.values()), strict=True)
    )
    whole = [row for table in whole_log.tables(database, 0, now, now, lambda *_: None) for row in table.to_pylist()]
    assert sorted((row["history_content"] or b"", row["signals"] or 0) for row in whole) == found
    return found


def test_histories_are_the_same_in_the_archive_until_they_are_erased(service, clock, sql, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP", 1)
    service.put_articles(articles(9))
    answers = service.recommend_many(
        [{"user_id": name, "count": 2} for name in ("qqann", "stranger", "qqbob", "stays")]
    )
    service.click(answers[-1].items[0].impression_id)
    service.activate(service.recommend("stays", count=2, defer=True).items[1].impression_id)
    assert sql.count("logged_histories") == 4
    clock.advance(days=9)

    def expected(*names):
        kept = [(f"\0history of {name}".encode(), SIGNALS) for name in sorted(names * 2) + ["stays"] * 3]
        return [(b"", 0)] * 2 + [(b"", SIGNALS)] * (7 - len(kept)) + kept

    assert logged(service, clock) == expected("qqann", "qqbob")
    service.erase_user("qqann")
    assert (logged(service, clock), traces(sql, "qqann")) == (expected("qqbob"), set())

    service._learning.settle()
    listed, before = settled(service, clock), history(service, "stays").packed()
    service.archive.move("archive")
    assert sql.count("logged_histories") == 0
    assert logged(service, clock) == logged(service, clock, listed) == expected("qqbob")
    assert history(service, "stays").packed() == before
    assert service.import_log(service.archive.verify()[0].url).impressions == 0
    service.erase_user("qqbob")
    assert (logged(service, clock), traces(sql, "qqbob")) == (expected(), set())


def test_an_abandoned_calls_histories_go_with_it(service, clock, sql):
    service.put_articles(articles(2))
    for reader in ("before", "hidden", "after"):
        service.recommend(reader)
    batch = sql.one("SELECT batch FROM impressions WHERE user_id = 'hidden'")
    sql(f"UPDATE batches SET staged = {hidden.HIDDEN} WHERE id = {batch}")
    hidden.discard(service._database, [batch])
    assert sorted(bytes(row[0]).split()[-1] for row in sql("SELECT content FROM logged_histories")) == [
        b"after",
        b"before",
    ]


def test_a_backup_has_all_that_is_known_of_readers(service, url, clock, sql, request):
    service.put_articles(articles(2))
    read(service, "anonymous", "a0")
    service.merge_users("anonymous", into="u")
    service.recommend("u")
    clock.advance(minutes=11)
    service._learning.settle()
    backups.backup("backup", url)
    empty = "sqlite:///new.db" if "sqlite" in url else request.getfixturevalue("cluster").new_database()
    backups.restore("backup", empty)
    with Sql(empty) as copy:
        for table in ("read_log", "ignored", "merged_users", "logged_histories"):
            assert copy(f"SELECT * FROM {table}") == sql(f"SELECT * FROM {table}") != []


def test_long_histories_make_short_pieces():
    slate = entries.Entry(None, "", [], entries.Profile.of({}), (0, ""), None)
    for content, count in ((None, 1), (bytes(10_000), 5)):
        assert len(list(entries.Entries(0, [slate._replace(history=content)] * 5).pieces(10))) == count
