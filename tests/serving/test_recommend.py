import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

from recommender import Conflict, Expired, InvalidInput, NotFound, Recommender, Unavailable
from recommender.runtime.group_commit import GroupCommit
from recommender.serving import watcher
from tests.helpers import articles, as_json, as_time, eventually, traffic


def ids(answer):
    return {item.article_id for item in answer.items}


def test_an_answer_is_in_the_log_with_its_attributes_as_they_were(service, sql, clock):
    attributes = {"Category": "Sports", "subcategory": "tennis", "source": "wire", "author": "desk", "tags": ["b", "a"]}
    service.put_articles(
        [{"id": "a1", "title": "Final", "url": "/a1", "attributes": attributes, "metadata": {"image": "x"}}]
    )
    user = {"gender": "Female", "age": 34, "device": "phone", "region": 7, "placement": "home", "plan": "gold"}
    answer = service.recommend("u1", user, count=2)
    [item], shown_at = answer.items, clock.now
    assert (item.article_id, item.position, item.propensity, item.title, item.url, item.metadata) == (
        "a1",
        1,
        1,
        "Final",
        "/a1",
        {"image": "x"},
    )
    clock.advance(seconds=5)
    service.click(item.impression_id)
    service.put_articles([{"id": "a1", "attributes": {"category": "arts"}}])

    row = sql("SELECT * FROM impression_log")[0]._asdict()
    assert (as_time(row.pop("shown_at")), as_time(row.pop("clicked_at"))) == (shown_at, clock.now)
    both = {"visitor": as_json(row.pop("visitor_attributes")), "article": as_json(row.pop("article_attributes"))}
    assert as_json(row.pop("attributes")) == both
    assert (both["visitor"]["plan"], both["article"]["tags"]) == ("gold", ["a", "b"])
    assert row == {
        "impression_id": item.impression_id, "request_id": answer.request_id, "user_id": "u1", "gender": "female",
        "age_band": "31-40", "device": "phone", "region": "7", "article_id": "a1", "category": "sports",
        "subcategory": "tennis", "source": "wire", "author": "desk", "position": 1, "propensity": 1,
        "policy": "thompson", "model_version": 0, "clicked": 1, "reward": 1, "settled": 1, "placement": "home",
        "predicted_ctr": pytest.approx(0.047, abs=0.001), "is_uniform": 0, "eligible_count": 1, "learn": 1,
        "excluded": 0, "experiment": None, "arm": None, "weight": 1, "exclusion_id": None, "exclusion_cause": None,
        "variant_id": None, "variant_propensity": None,
    }  # fmt: skip
    [(day, *rest)] = sql("SELECT * FROM daily_ctr")
    assert (str(day), *rest) == ("2026-03-14", "home", "sports", "wire", 1, 1, 1)


def test_a_recent_impression_is_not_settled(open_service, sql):
    service = open_service(clock=None)
    service.put_articles(articles(1))
    service.recommend("u")
    assert sql("SELECT settled, clicked FROM impression_log") == [(0, 0)]


def test_filters_narrow_the_eligible_set_which_is_stored_once(service, sql):
    assert service.recommend("u").items == []
    service.put_articles([*articles(6), {"id": "t", "attributes": {"tags": ["x", "y"], "year": 2026}}])
    for _ in range(2):
        assert ids(service.recommend("u", count=9, where={"Category": ["SPORTS"]}, exclude=["a1", "gone"])) == {
            "a3",
            "a5",
        }
    [(definition,)] = sql("SELECT definition FROM eligible_sets")
    assert (
        json.loads(definition).items() >= {"where": {"category": ["sports"]}, "exclude": ["a1"], "revision": 1}.items()
    )
    assert ids(service.recommend("u", count=9, candidates=["a0", "a1", "a1", "gone"], where={"category": "news"})) == {
        "a0"
    }
    assert ids(service.recommend("u", count=9, where={"tags": ["y", "z"], "year": "2026", "category": None})) == {"t"}
    for nothing in ({"candidates": []}, {"where": {"category": []}}, {"where": {"colour": "red"}}):
        assert service.recommend("u", **nothing).items == []


def test_articles_arrive_expire_and_retire(service, clock, sql):
    hour = timedelta(hours=1)
    service.put_articles(
        [
            {"id": "forever"},
            {"id": "later", "published_at": clock.now + hour},
            {"id": "brief", "expires_at": (clock.now + hour).isoformat()},
            {"id": "long", "published_at": clock.now, "expires_at": clock.now + 1000 * hour},
        ]
    )
    assert service.predict().keys() == {"forever", "brief", "long"}
    clock.advance(hours=1)
    assert ids(service.recommend("u", count=9)) == {"forever", "later", "long"}
    clock.advance(days=30)
    assert ids(service.recommend("u", count=9)) == {"forever", "long"}
    with pytest.raises(NotFound):
        service.retire_articles(["long", "unknown"])
    service.retire_articles(["forever"])
    service.retire_articles(["forever"])
    assert ids(service.recommend("u", count=9)) == {"long"}
    assert sql("SELECT article_id FROM articles WHERE retired = 1") == [("forever",)]
    service.put_articles([{"id": "forever"}])
    assert service.predict(candidates=["forever", "brief"]).keys() == {"forever"}
    assert sql.count("articles") == 4


def test_other_processes_follow_the_catalogue_and_the_model(open_service, clock):
    one, other = open_service(), open_service()
    assert other.predict() == {}
    one.put_articles(articles(3))
    one.retire_articles(["a0"])
    traffic(one, clock, lambda user, item: 0.3)
    version = one.refresh().version
    eventually(lambda: other.ready() == version)
    assert other.predict() == one.predict()
    assert other.predict().keys() == {"a1", "a2"}


def test_the_same_seed_gives_the_same_choices_in_any_order_of_articles(clock):
    def choices(catalogue):
        with Recommender("sqlite://", clock=clock, seed=3) as service:
            service.put_articles(catalogue)
            shown = traffic(service, clock, lambda user, item: 0.1 * int(item.article_id[1]), 200)
            service.refresh()
            return [
                (item.article_id, item.propensity) for _, item in shown + traffic(service, clock, lambda *_: 0, 200)
            ]

    start = clock.now
    first = choices(articles(6))
    clock.now = start
    assert choices(articles(6)[::-1]) == first


def test_recently_clicked_articles_are_left_out(open_service, clock):
    service = open_service(recent_clicks=2, recent_click_days=1)
    service.put_articles(articles(4))
    for name in ("a0", "a1", "a2"):
        service.click(service.recommend("u", candidates=[name]).items[0].impression_id)
        clock.advance(minutes=1)
    answer = open_service(recent_clicks=2, reader_history=0).recommend("u", count=4)
    assert {item.article_id: item.propensity for item in answer.items} == {"a0": 0.5, "a3": 0.5}
    assert (
        len(service.recommend("other", count=4).items)
        == len(open_service(recent_clicks=0).recommend("u", count=4).items)
        == 4
    )
    clock.advance(days=1)
    assert len(service.recommend("u", count=4).items) == 4


def test_a_repeated_request_gets_its_first_answer(open_service, sql):
    service = open_service()
    service.put_articles([{"id": f"a{n}", "title": "old"} for n in range(20)])
    request = {"user_id": "u", "user": {"age": 30}, "count": 2, "request_id": "r"}
    first, again = service.recommend_many([request, request])
    service.put_articles([{"id": f"a{n}", "title": "new"} for n in range(20)])
    assert first == again == open_service().recommend(**request)
    for conflicting in (
        [request | {"count": 3}],
        [request | {"request_id": "s"}, request | {"request_id": "s", "count": 1}],
    ):
        with pytest.raises(Conflict):
            service.recommend_many([{"user_id": "innocent"}, *conflicting])
    assert sql.count("impression_log") == 2
    assert service.recommend(**request | {"user_id": "other"}).items != first.items


def test_racing_retries_count_once(open_service, sql):
    services = [open_service(seed=seed) for seed in range(3)]
    services[0].put_articles(articles(20))
    with ThreadPoolExecutor(9) as pool:
        answers = list(pool.map(lambda n: services[n % 3].recommend("u", request_id=f"r{n // 9}").items[0], range(90)))
        list(pool.map(lambda n: services[n % 3].click(answers[n].impression_id, answers[n].impression_id), range(90)))
    assert len({item.impression_id for item in answers}) == 10
    assert sql("SELECT count(*), sum(clicked) FROM impression_log") == [(10, 10)]


def test_clicks_that_cannot_count_are_refused_whole(service, sql, clock):
    service.put_articles(articles(2))
    first, second = (item.impression_id for item in service.recommend("u", count=2).items)
    assert first[12:22] != second[12:22]
    with pytest.raises(NotFound, match="never issued"):
        service.click(first, first[:-1] + "x")
    assert sql.one("SELECT sum(clicked) FROM impression_log") == 0
    clock.advance(days=6)
    service.click(first)
    clock.advance(days=2)
    service.click(first)
    with pytest.raises(Expired):
        service.click(second)
    assert service.refit().clicks == 1


@pytest.mark.parametrize(
    ("call", "field"),
    [
        (lambda service: service.recommend("u\ud800"), "user_id"),
        (lambda service: service.recommend("u", {"a": float("nan")}), "user.a"),
        (lambda service: service.recommend("u", {"a": object()}), "user.a"),
        (lambda service: service.recommend("u", candidates="a0"), "candidates"),
        (lambda service: service.recommend("u", colour="red"), "colour"),
        (lambda service: service.recommend_many([{"user_id": "u"}, {"user_id": "v", "count": 0}]), "requests[1].count"),
        (lambda service: service.recommend_many([{"user_id": "u", "count": 500}] * 401), "requests"),
        (lambda service: service.put_articles([{"id": "ok"}, {"id": "b", "value": float("nan")}]), "articles[1].value"),
        (
            lambda service: service.put_articles([{"id": "b", "metadata": {"a": [float("inf")]}}]),
            "articles[0].metadata",
        ),
        (lambda service: service.put_articles({"id": "b"}), "articles"),
        (lambda service: service.retire_articles("a0"), "article_ids"),
        (lambda service: service.click(None), "impression_id"),
    ],
)
def test_bad_arguments_are_named_and_store_nothing(service, sql, call, field):
    service.put_articles(articles(1))
    with pytest.raises(InvalidInput) as error:
        call(service)
    assert error.value.field == field
    assert (sql.count("impressions"), sql.count("article_versions")) == (0, 1)


def test_one_bad_call_does_not_fail_its_group():
    groups, busy, release = [], threading.Event(), threading.Event()

    def commit(group):
        busy.set()
        release.wait()
        groups.append(len(group))
        return [1 / work for work in group]

    writer = GroupCommit(commit)
    with ThreadPoolExecutor(4) as pool:
        pool.submit(writer.submit, 1)
        busy.wait()
        futures = [pool.submit(writer.submit, work) for work in (2, 0, 4)]
        eventually(lambda: writer._in_hand == 3)
        release.set()
    assert groups == [1, 3, 1, 1, 1]
    assert (futures[0].result(), type(futures[1].exception()), futures[2].result()) == (0.5, ZeroDivisionError, 0.25)
    writer.close()
    with pytest.raises(Unavailable):
        writer.submit(1)


def test_numpy_values_count_as_python_ones(service, sql):
    names = np.array(["a", "b"])
    service.put_articles({"id": name, "value": np.float64(2), "metadata": {"n": np.int64(1)}} for name in names)
    answer = service.recommend(
        names[0], {"tags": names, "age": np.int8(30)}, np.int64(2), candidates=names, request_id=names[1]
    )
    service.click(np.array([item.impression_id for item in answer.items]))
    assert sql("SELECT user_id, age_band, clicked FROM impression_log") == [("a", "21-30", 1)] * 2
    assert service.activate_model(np.int64(service.refit().version)).held


def test_a_worker_reads_only_live_articles_however_the_others_ended(open_service, clock, monkeypatch, tmp_path):
    monkeypatch.setattr(watcher, "MOST_CHANGES", 2)
    service, old = open_service(), clock() - timedelta(days=40)
    service.put_articles([{"id": name} for name in ("kept", "retired", "back", "imported")])
    assert len(service.predict()) == 4
    service.retire_articles(["retired", "back"])
    service.put_articles([{"id": "back"}, {"id": "aged", "published_at": old}])
    service.put_articles([{"id": "long", "published_at": old, "expires_at": clock() + timedelta(days=1)}])
    (tmp_path / "a.csv").write_text(f"id,expires_at\nimported,{old.isoformat()}\n")
    service.import_articles(tmp_path / "a.csv")
    assert sorted(service.predict()) == sorted(open_service().predict()) == ["back", "kept", "long"]
