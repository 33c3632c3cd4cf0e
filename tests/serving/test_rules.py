from collections import Counter
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recommender import Conflict, InvalidInput, NotFound
from recommender.bandit.policies import make_policy
from recommender.bandit.slates.chooser import Chooser, Order
from recommender.bandit.slates.layout import Layout
from recommender.web.app import create_app
from tests.helpers import articles, counts_of, eventually, laid_out, pool_of, sqlite_only, traffic


def shown(service, user_id="u", count=3, **request):
    return [item.article_id for item in service.recommend(user_id, count=count, **request).items]


@pytest.fixture
def service(service):
    service.put_articles(articles(6))
    return service


def test_a_pin_holds_its_position_until_its_time(service, clock, sql):
    service.editorial.pin("a4", clock() + timedelta(hours=1), position=2)
    slates = [shown(service) for _ in range(20)]
    assert {(slate[1], len(set(slate))) for slate in slates} == {("a4", 3)}
    logged = sql("SELECT DISTINCT policy, propensity, is_uniform FROM impression_log WHERE position = 2")
    assert logged == [("pinned", 1, 0)]
    assert "a4" not in shown(service, exclude=["a4"]) + shown(service, where={"category": "sports"})
    assert shown(service, candidates=["a4"]) == ["a4"]
    clock.advance(hours=1)
    assert len({shown(service)[1] for _ in range(20)}) > 1
    assert service.editorial.rules().pins == []


def test_a_block_outlasts_a_pin_and_a_put_and_reaches_other_processes(service, open_service, clock):
    other = open_service()
    assert "a1" in other.predict()
    service.editorial.pin("a1", clock() + timedelta(hours=1))
    service.editorial.block("a1")
    service.put_articles([{"id": "a1", "title": "New"}])
    assert "a1" not in shown(service, count=6)
    eventually(lambda: "a1" not in other.predict())
    service.editorial.unblock("a1")
    assert shown(service)[0] == "a1"


@sqlite_only
def test_a_pin_counts_towards_its_categorys_cap(service, clock):
    service.editorial.cap_category(" Sports", 1)
    service.editorial.pin("a1", clock() + timedelta(hours=1), position=3)
    assert {tuple(sorted(shown(service, count=6))) for _ in range(10)} == {("a0", "a1", "a2", "a4")}


def test_an_ignored_article_rests_and_a_clicked_or_unseen_one_does_not(open_service, clock, sql):
    service = open_service(recent_clicks=0)
    service.put_articles(articles(1))
    service.editorial.cap_frequency(2, hours=1)
    assert [len(one.items) for one in service.recommend_many([{"user_id": "ignores"}] * 3)] == [1, 1, 0]
    assert shown(service, "ignores") == []
    for _ in range(3):
        service.click(service.recommend("clicks").items[0].impression_id)
    unseen = [service.recommend("scrolls", defer=True).items[0].impression_id for _ in range(3)]
    service.activate(unseen[:2])
    assert shown(service, "scrolls") == []
    clock.advance(hours=1)
    service.refresh()
    assert sql.count("sightings") == 0
    assert shown(service, "ignores") == ["a0"]


@settings(max_examples=25)
@given(
    st.sampled_from(["thompson", "exploit", "uniform", "epsilon_greedy"]),
    st.lists(st.sets(st.sampled_from("xyz"), max_size=2), min_size=3, max_size=8),
    st.dictionaries(st.sampled_from("xyz"), st.integers(0, 2)),
    st.dictionaries(st.integers(1, 4), st.integers(0, 2), max_size=2).filter(
        lambda one: len({*one.values()}) == len(one)
    ),
    st.integers(1, 5),
    st.sets(st.integers(0, 2), max_size=1),
)
def test_propensities_stay_exact_under_any_rules(name, categories, caps, pinned, count, exclude):
    catalogue = {f"a{n}": {"category": sorted(one)} for n, one in enumerate(categories)}
    policy, pool, rng = make_policy(name), pool_of(catalogue), np.random.default_rng(0)
    evidence = counts_of([({}, "a0", 30, 6), ({}, "a1", 30, 3)], catalogue, policy.empty().space)
    chooser, layout = Chooser(policy, policy.refit(evidence, 0), pool, 0.3), Layout(pool, caps)
    candidate_set, exclude = chooser.everything, sorted(exclude)
    pins = layout.applicable(
        [(position, f"a{n}") for position, n in sorted(pinned.items())], candidate_set, count, exclude
    )
    table, seen, trials = (
        layout.propensities(chooser, candidate_set, (), count, exclude, pins),
        np.zeros((5, len(pool))),
        1000,
    )
    for _ in range(trials):
        slate = laid_out(layout, chooser, Order(candidate_set, (), count, exclude), pins, rng)
        assert len(set(slate.columns) - set(exclude)) == len(slate.columns) == len(table)
        assert slate.propensities == pytest.approx(table[np.arange(len(table)), slate.columns])
        seen[np.arange(len(table)), slate.columns] += 1
        for category, most in caps.items():
            places = Counter(one in slate.pinned for one in slate.columns if category in categories[one])
            assert places[False] <= max(most - places[True], 0)
    assert table.sum(axis=1) == pytest.approx(1)
    assert (abs(seen[: len(table)] / trials - table) <= 4.5 * np.sqrt(table * abs(1 - table) / trials) + 0.003).all()


@sqlite_only
def test_evaluation_knows_the_rules_of_the_time(open_service, clock):
    service = open_service(policy="uniform")
    service.put_articles(articles(6))
    service.editorial.pin("a0", clock() + timedelta(minutes=15), position=2)
    service.editorial.block("a5")
    service.editorial.cap_category("sports", 1)
    seen = traffic(service, clock, lambda user, item: 0.3, 200, count=3)
    service.editorial.unblock("a5")
    for _ in range(2):
        seen += traffic(service, clock, lambda user, item: 0.3, 200, count=3)
    assert service.evaluate("uniform").effective_sample_size == pytest.approx(len(seen))


def test_the_calls_leave_an_audit_trail(service, sql):
    client = create_app(service).test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {service.keys.create('admin', 'night desk')}"
    client.put("/v1/rules/pins/a1", json={"until": "2026-03-14T12:00:00+01:00"})
    client.put("/v1/rules/category-caps/sports", json={"slots": 2})
    client.put("/v1/rules/frequency-cap", json={"times": 3})
    for _ in range(2):
        answer = client.put("/v1/rules/blocks/a2").json
    assert answer == client.get("/v1/rules").json
    assert answer == {
        "pins": [{"article_id": "a1", "position": 1, "until": "2026-03-14T11:00:00Z"}],
        "blocks": ["a2"],
        "category_caps": {"sports": 2},
        "frequency_cap": {"times": 3, "hours": 24},
        "placements": {},
    }
    for path in ("pins/a1", "blocks/a2", "category-caps/Sports", "frequency-cap"):
        answer = client.delete(f"/v1/rules/{path}").json
    assert not any(answer.values())
    changes = client.get("/v1/rules/audit").json["changes"]
    assert changes[-1]["action"] == "pinned a1 at position 1 until 2026-03-14 11:00 UTC"
    assert [one["who"].startswith("night desk (rk_") for one in changes] == [True] * 8
    assert sql.count("editorial_log") == 8


@sqlite_only
def test_a_rule_that_cannot_hold_is_refused(service, clock):
    rules, later = service.editorial, clock() + timedelta(hours=1)
    rules.pin("a0", later)
    rules.block("a2")
    service.put_articles([{"id": "expired", "expires_at": clock()}])
    for error, call in [
        (Conflict, lambda: rules.pin("expired", later, position=2)),
        (NotFound, lambda: rules.block("typo")),
        (Conflict, lambda: rules.pin("a1", later)),
        (Conflict, lambda: rules.pin("a2", later, position=2)),
        (InvalidInput, lambda: rules.pin("a1", clock(), position=2)),
        (InvalidInput, lambda: rules.pin("a1", later, position=0)),
        (InvalidInput, lambda: rules.cap_category("sports", -1)),
        (InvalidInput, lambda: rules.cap_frequency(0)),
    ]:
        with pytest.raises(error):
            call()
    assert len(rules.audit()) == 2
