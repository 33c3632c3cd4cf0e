"""Folding the impressions that settled without a click into readers' histories."""

import threading

import pytest

from recommender.bandit.readers.history import MOST_IGNORED
from recommender.store.readers import ignores
from tests.helpers import articles
from tests.store.readers.looking import ignores_of, reads_of, show


def settle(service, clock):
    clock.advance(minutes=11)
    service._learning.settle()


def test_only_what_was_seen_and_passed_over_counts_and_only_for_a_while(service, clock, sql):
    service.put_articles(articles(6))
    for name in ("a1", "a0", "a1"):
        show(service, "u", name)
        clock.advance(seconds=1)
    service.click(show(service, "u", "a2"))
    show(service, "u", "a3", learn=False)
    unseen = show(service, "u", "a4", defer=True)
    service.recommend("u", articles=[{"id": "a5"}])
    service._learning.settle()
    assert ignores_of(service, "u") == []
    settle(service, clock)
    service.activate(unseen)
    for _ in range(2):
        settle(service, clock)
        assert ignores_of(service, "u") == ["a1", "a0", "a1", "a4"]
    show(service, "v", "a0")
    clock.advance(days=ignores.DAYS)
    settle(service, clock)
    assert sql.count("ignored") == 0


def test_a_reader_keeps_the_latest_and_a_fold_takes_the_latest(service, clock, monkeypatch):
    service.put_articles(articles(MOST_IGNORED + 10))
    shown = []
    for count in (MOST_IGNORED + 10, 3):
        answer = service.recommend("u", count=count)
        shown += [item.article_id for item in answer.items]
        settle(service, clock)
        assert len(ignores_of(service, "u")) == MOST_IGNORED
    assert sorted(ignores_of(service, "u")[-3:]) == sorted(shown[-3:])

    monkeypatch.setattr(ignores, "MOST_FOLDED", 2)
    for name in ("a0", "a1", "a2"):
        show(service, "v", name)
        clock.advance(seconds=1)
    settle(service, clock)
    assert ignores_of(service, "v") == ["a1", "a2"]


def test_many_readers_are_written_together(service, clock):
    service.put_articles(articles(2))
    readers = [f'é"\\{n}' for n in range(40)]
    service.record_reads([{"user_id": reader, "article_id": "a0"} for reader in readers])
    for _ in range(2):
        service.recommend_many([{"user_id": reader, "candidates": ["a1"]} for reader in readers])
        settle(service, clock)
    for reader in readers[::13]:
        assert (reads_of(service, reader), ignores_of(service, reader)) == ({"a0": 0}, ["a1", "a1"])


def test_an_interrupted_fold_is_finished_and_counts_nothing_twice(service, clock, monkeypatch):
    monkeypatch.setattr(ignores, "PIECE", 1)
    service.put_articles(articles(4))
    for name in ("a0", "a1", "a2"):
        show(service, "u", name)
    append, calls = ignores._append, []

    def append_and_fail_once(session, rows):
        append(session, rows)
        calls.append(rows)
        if len(calls) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(ignores, "_append", append_and_fail_once)
    with pytest.raises(KeyboardInterrupt):
        settle(service, clock)
    assert ignores_of(service, "u") == ["a0"]
    show(service, "u", "a3")
    settle(service, clock)
    assert ignores_of(service, "u") == ["a0", "a1", "a2", "a3"]


def test_a_fold_does_not_undo_an_erasure_or_repeat_another_fold(open_service, clock, monkeypatch):
    service, other = open_service(), open_service()
    service.put_articles(articles(1))
    for reader in ("gone", "stays"):
        show(service, reader, "a0")
    erasure, waiting = threading.Thread(target=other.erase_user, args=["gone"]), threading.Event()
    ignored, forget = ignores._ignored, ignores.forget

    def read_and_erase(*arguments):
        rows = ignored(*arguments)
        other._learning.settle()
        erasure.start()
        assert waiting.wait(30)
        erasure.join(0.1)
        return rows

    monkeypatch.setattr(ignores, "_ignored", read_and_erase)
    monkeypatch.setattr(ignores, "forget", lambda *arguments: (waiting.set(), forget(*arguments)))
    settle(service, clock)
    erasure.join()
    assert (ignores_of(service, "gone"), ignores_of(service, "stays")) == ([], ["a0"])
