"""Filters over more articles than a shortlist holds."""

from collections import Counter

import pytest

from recommender.bandit.models.shortlist import SHORTLIST
from recommender.serving import selector
from tests.helpers import sqlite_only, traffic


@sqlite_only
@pytest.mark.parametrize("policy", ["thompson", "linucb", "ucb1"])
@pytest.mark.parametrize("uses", [1, 10**6])
def test_propensities_are_exact_with_a_shortlist_and_without(open_service, clock, monkeypatch, policy, uses):
    monkeypatch.setattr(selector, "USES_UNRANKED", uses)
    service = open_service(policy=policy, uniform_share=0.1)
    service.put_articles(
        {"id": f"a{n}", "attributes": {"topic": f"t{n % 30}", "category": f"c{n % 7}"}} for n in range(SHORTLIST + 176)
    )
    traffic(service, clock, lambda _, item: 0.3 * (int(item.article_id[1:]) % 7 == 0), 1000)
    service.refit()
    service.editorial.pin("a1", clock.now.replace(day=20), position=2)
    service.editorial.cap_category("c0", 1)
    request = {"where": {"topic": ["t1", "t2"]}, "count": 3, "exclude": ["a2"]}
    service.recommend("first", **request)

    answers = service.recommend_many({"user_id": f"u{n}", **request} for n in range(2000))
    for first, pinned, third in (one.items for one in answers):
        numbers = [int(one.article_id[1:]) for one in (first, third)]
        assert pinned.article_id == "a1"
        assert all(n % 30 in (1, 2) and n > 2 for n in numbers)
        assert any(n % 7 for n in numbers)
    shown = Counter((one.items[0].article_id, one.items[0].propensity) for one in answers)
    assert len(shown) == len({name for name, _ in shown})
    for (_, propensity), count in shown.items():
        assert abs(count - 2000 * propensity) < 4 * (2000 * propensity) ** 0.5 + 3
