"""Large calls are bounded, let others in, and are logged whole or not at all."""

import json
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from recommender import limits
from recommender.errors import InvalidInput, NotFound, Unavailable
from recommender.records import Request
from recommender.runtime.validation import convert, decode
from recommender.serving import handler, long_calls, personalizer
from recommender.serving.entries import Entries
from recommender.store.engine import steps
from recommender.store.log import hidden, staging
from tests.helpers import articles, sqlite_only

BATCH = [{"user_id": f"u{n}", "user": {"n": n % 7}, "count": 5, "request_id": "r"} for n in range(60)]


@pytest.fixture
def service(service, monkeypatch):
    monkeypatch.setattr(long_calls, "PIECE", 100)
    monkeypatch.setattr(long_calls, "SMALL", 10)
    service.put_articles(articles(10))
    return service


@pytest.fixture
def before_the_last_write(service, monkeypatch):
    """Calls a function once, in the caller's thread, when a batch's pieces are written and still hidden."""
    submit, waiting = service._writer.submit, []

    def watched(work):
        if isinstance(work, Entries) and work.reveal and waiting:
            waiting.pop()()
        return submit(work)

    monkeypatch.setattr(service._writer, "submit", watched)
    return waiting.append


def test_a_batch_appears_all_at_once(service, sql, clock, before_the_last_write):
    def look():
        service.recommend("lone")
        clock.advance(minutes=11)
        assert service.refresh().impressions == sql.count("impression_log") == 1
        assert sql.count("impressions") == 301

    before_the_last_write(look)
    answers = service.recommend_many(BATCH)
    assert sql.count("impression_log") == 301
    assert service.recommend_many(BATCH) == answers
    service.click(answers[0].items[0].impression_id)
    clock.advance(minutes=11)
    service.refresh()
    assert sql("SELECT sum(impressions), sum(clicks) FROM daily_ctr") == [(301, 1)]


def test_a_batch_that_fails_leaves_no_impression(service, sql, before_the_last_write):
    def fail():
        raise Unavailable("gone")

    before_the_last_write(fail)
    with pytest.raises(Unavailable):
        service.recommend_many(BATCH)
    assert sql.count("impressions") == sql.count("batches") == sql.count("replies") == 0


def test_a_refresh_clears_an_abandoned_batch_which_then_cannot_appear(service, sql, clock, before_the_last_write):
    def stall():
        clock.advance(seconds=hidden.ABANDONED_SECONDS + 1)
        service.refresh()
        assert sql.count("impressions") == 0

    before_the_last_write(stall)
    with pytest.raises(Unavailable):
        service.recommend_many(BATCH)
    assert sql.count("replies") == 0


def test_a_retry_that_overtakes_its_batch_counts_once(service, open_service, sql, before_the_last_write):
    retried = []
    before_the_last_write(lambda: retried.extend(open_service(seed=2).recommend_many(BATCH)))
    assert service.recommend_many(BATCH) == retried
    assert sql.count("impressions") == sql.count("impression_log") == 300


def test_feedback_about_many_impressions_is_recorded_whole_or_refused(service, sql):
    answers = service.recommend_many([one | {"defer": True} for one in BATCH])
    ids = [item.impression_id for answer in answers for item in answer.items]
    with pytest.raises(NotFound):
        service.click([*ids, "unknown"])
    assert sql.count("impression_log") == sql.count("outcomes") == 0
    service.click(ids)
    assert sql("SELECT count(*), sum(clicked) FROM impression_log") == [(300, 300)]


@sqlite_only
def test_a_lone_reader_is_answered_while_a_batch_is_being_chosen(service, monkeypatch):
    unwatched, lone = long_calls._steps, []

    def watched(*arguments):
        for step, _ in enumerate(unwatched(*arguments)):
            if step == 0:
                lone.append(pool.submit(service.recommend, "lone"))
            yield
            while step == 1 and not lone[0].done():  # for ever, were the writer to stay with this batch
                yield

    monkeypatch.setattr(long_calls, "_steps", watched)
    monkeypatch.setattr(handler, "TURN_SECONDS", 0.001)
    with ThreadPoolExecutor(1) as pool:
        assert len(service.recommend_many(BATCH)) == 60
    assert len(lone[0].result().items) == 1


@sqlite_only
def test_a_small_batch_that_asks_for_huge_answers_is_refused_in_little_memory(service, sql):
    service.put_articles({"id": f"a{n}", "metadata": {"body": "x" * 64_000}} for n in range(500))
    assert len(service.recommend("u", count=500).items) == 500
    tracemalloc.start()
    with pytest.raises(InvalidInput, match="over 128 MiB"):
        service.recommend_many([{"user_id": "u", "count": 500}] * 400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert sql.count("impressions") == 500


@sqlite_only
def test_an_event_whose_slots_each_store_a_large_context_is_refused(service, sql):
    ids, context = [f"a{n}" for n in range(100)], {"notes": [f"{n:01000}" for n in range(1000)]}
    slots = [{"id": name, "baselineAction": name} for name in ids]
    call = {"actions": [{"id": name} for name in ids], "slots": slots, "contextFeatures": [context]}
    with pytest.raises(InvalidInput, match="slots: would store over 64 MiB"):
        service.personalizer.rank_slots(convert(call, personalizer.MultiSlotRank))
    assert sql.count("profiles") == 0


@sqlite_only
def test_too_many_values_or_containers_are_refused(service):
    own = [{"id": f"a{n}", "attributes": {"tags": list(range(1000))}} for n in range(101)]
    with pytest.raises(InvalidInput, match="articles: have more than 100,000 attribute values"):
        service.recommend("u", articles=own)
    body = json.dumps({"user_id": "u", "user": {"tags": [[]] * limits.BODY_CONTAINERS}})
    with pytest.raises(InvalidInput, match="lists and objects"):
        decode(body.encode(), Request)


def test_the_log_keeps_only_the_parts_of_a_filter_that_articles_have(service, sql):
    for n in range(3):
        where = {"category": ["sports", f"secret-{n}" * 100]}
        [item] = service.recommend("u", count=5, where=where, candidates=["a0", "a1", f"secret-{n}"]).items
        assert item.article_id == "a1"
    [(definition,)] = sql("SELECT definition FROM eligible_sets")
    assert "secret" not in definition


def test_a_large_put_is_staged_and_replaces_articles_as_a_small_one_does(service, sql, monkeypatch):
    monkeypatch.setattr(staging, "PUT_AT_ONCE", 4)
    monkeypatch.setattr(steps, "WRITTEN", 4)
    service.put_articles([*({"id": f"a{n}", "title": "draft"} for n in range(5, 15)), {"id": "a5", "title": "final"}])
    titles = {item.article_id: item.title for item in service.recommend("u", count=20).items}
    assert titles == {f"a{n}": None if n < 5 else "final" if n == 5 else "draft" for n in range(15)}
    assert sql("SELECT count(*), min(ended) FROM article_versions WHERE ended IS NOT NULL") == [(5, 2)]
