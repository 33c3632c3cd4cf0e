from datetime import timedelta

import pytest

from recommender.errors import NotFound
from recommender.store.log import visits
from tests.helpers import articles, sqlite_only, traffic
from tests.web.dashboard.visitor import admin

TOPICS = ("cycling", "opera", "baking", "money")


@pytest.fixture
def service(open_service):
    service = open_service(uniform_share=0)
    service.put_articles(
        {"id": f"{topic}{n}", "title": f"More {topic} news", "attributes": {"category": topic}}
        for topic in TOPICS
        for n in range(8)
    )
    service.record_reads({"user_id": "ann", "article_id": f"cycling{n}"} for n in range(3))
    service.refit()
    return service


def reason(service, article):
    return service.overview.explain(user_id="ann", article_id=article).reason


def test_what_a_reader_got_is_explained_by_the_rules_and_history_of_the_time(service, clock, sql):
    service.editorial.pin("opera1", clock.now + timedelta(hours=9), position=1)
    items = service.recommend("ann", {"device": "Phone"}, count=3).items
    service.click([items[2].impression_id])
    service.editorial.unpin("opera1")
    service.record_reads({"user_id": "ann", "article_id": f"baking{n}"} for n in range(5))

    found = service.overview.explain(user_id="ann")
    assert [(one.article.id, one.position) for one in found.shown] == [(one.article_id, one.position) for one in items]
    assert [one.clicked for one in found.shown] == [False, False, True]
    assert found.reason == "An editor pinned it at position 1 until 18:00 UTC."
    assert reason(service, items[1].article_id) == "They read 3 cycling stories this week."
    assert (found.visitor, found.reads) == ({"device": "phone"}, 9)
    assert "opera1" not in [one.article.id for one in found.slate[:3]]

    predicted = service.predict({"device": "phone"}, user_id="ann")
    assert [one.ctr for one in found.slate] == pytest.approx([predicted[one.article.id] for one in found.slate], 1e-4)
    assert sql.count("impressions") == 3


@sqlite_only
def test_an_article_that_a_reader_does_not_get_has_its_cause(service, clock):
    service.put_articles([{"id": "past", "expires_at": clock.now}, {"id": "gone"}])
    service.retire_articles(["gone"])
    service.editorial.block("opera0")
    service.editorial.cap_category("money", 0)
    service.editorial.pin("baking7", clock.now + timedelta(days=1), position=1)
    service.editorial.pin("baking6", clock.now + timedelta(hours=1), position=1, placement="top")
    service.editorial.cap_category("baking", 2)
    assert reason(service, "past") == "Nobody is shown it, because it has expired."
    assert reason(service, "gone") == "Nobody is shown it, because it is retired."
    assert reason(service, "opera0") == "Nobody is shown it, because an editor has blocked it."
    assert reason(service, "cycling0") == "They are not shown it, because they have read it."
    assert reason(service, "money3") == "An editor has capped money at 0 places a slate, so it has none."
    assert reason(service, "baking7") == "An editor pinned it at position 1 until 09:00 UTC on 15 Mar 2026."
    assert service.overview.explain({"placement": "top"}).chosen.article.id in ("baking6", "baking7")
    with pytest.raises(NotFound, match="no article 'nothing'"):
        reason(service, "nothing")


@sqlite_only
def test_clicks_and_the_frequency_cap_are_told_apart(service, monkeypatch):
    service.editorial.cap_frequency(1)
    first, second = service.recommend("ann", count=2, where={"category": "opera"}).items
    service.click([first.impression_id])
    assert reason(service, first.article_id).endswith("The choice was among 8 articles with category opera.")
    monkeypatch.setattr(visits, "latest", lambda *_: [])
    assert reason(service, first.article_id) == "They are not shown it again, because they have clicked it."
    assert "frequency cap" in reason(service, second.article_id)


def test_a_visit_is_found_behind_much_later_traffic_and_under_a_merged_id(service, clock, monkeypatch):
    monkeypatch.setattr(visits, "MOST_SEARCHED", 10)
    (item,) = service.recommend("anonymous-1").items
    service.merge_users("anonymous-1", into="ann")
    assert [one.article.id for one in service.overview.explain(user_id="ann").shown] == [item.article_id]
    (item,) = service.recommend("bob").items
    clock.advance(hours=1)
    traffic(service, clock, lambda *_: 0, 30)
    assert not service.overview.explain(user_id="bob").shown
    service.refresh()
    assert [one.article.id for one in service.overview.explain(user_id="bob").shown] == [item.article_id]


@sqlite_only
def test_random_slates_and_a_control_arm_say_so(open_service):
    service = open_service(uniform_share=1)
    service.put_articles(articles(4))
    service.recommend("ann")
    assert service.overview.explain(user_id="ann").reason.startswith("It was picked at random.")
    service.experiments.start("trial", ["ucb1"], control=0.5)
    assert "goes by age alone" in service.overview.explain(arm="control").reason
    assert "ucb1 goes by each article's clicks" in service.overview.explain(arm="ucb1").reason


@sqlite_only
def test_the_page_names_a_taste_and_flags_what_it_does_not_know(open_service, clock):
    service = open_service(uniform_share=0.5)
    service.put_articles(articles(30))
    more = {f"a_{n}": "x" for n in range(16)}
    users = [{"gender": "female", "age": 34, **more}, {"gender": "male", "age": 34, **more}]
    traffic(service, clock, lambda user, item: 0.4 * (int(item.article_id[1:]) % 2 == (user == users[1])), 1500, users)
    service.refit()
    visitor = admin(service)

    page = visitor.read("/dashboard/why?user.gender=male&user.age_band=34")
    assert "eaders with gender male favour sports stories" in page
    assert "knows nothing" not in page
    page = visitor.read("/dashboard/why?user.gender=male&article=a0")
    assert "readers with gender male pass over news stories" in page
    page = visitor.read("/dashboard/why?user.gender=woman")
    assert "The model knows nothing of gender = woman , so it has no effect. It knows female, male" in page
    assert {"gender", "age_band", "a_0"} <= service.overview.model().fields.keys()
    assert "No read or recent impression was found for nobody" in visitor.read("/dashboard/why?user_id=nobody")


@sqlite_only
@pytest.mark.parametrize("policy", ["thompson", "linucb", "stumps"])
def test_reasons_are_relative_to_other_articles_under_every_model(open_service, clock, policy):
    service = open_service(uniform_share=0.3, policy=policy)
    service.put_articles(articles(24))
    for seed in range(2):
        traffic(service, clock, lambda _, item: (0.03, 0.3)[int(item.article_id[1:]) % 2], 1200, seed=seed)
        service.refit()
    assert "often click" in service.overview.explain().reason
    reason = service.overview.explain(article_id="a2").reason
    assert "seldom click" in reason
    assert "often click" not in reason


@sqlite_only
def test_a_visit_keeps_its_own_headline_placement_screen_and_policy(service, clock):
    variants = [{"id": name, "title": f"Headline {name}"} for name in "xy"]
    service.put_articles([{"id": "tested", "title": "Own", "variants": variants}])
    modules = [{"placement": "top", "candidates": ["tested"]}, {"placement": "side"}]
    top, side = (one.items[0] for one in service.recommend_page("ann", {}, modules, related_to="opera3").modules)
    for item, placement in ((top, "top"), (side, "side")):
        found = service.overview.explain(user_id="ann", article_id=item.article_id)
        assert (found.chosen.article.title, found.visitor) == (item.title, {"placement": placement})
    assert "It was on their screen" in reason(service, "opera3")

    service.experiments.start("desk", ["editors", "editors"])
    assert "editors' arm" in reason(service, "cycling0")
    service.experiments.stop()
    service.experiments.start("counts", ["ucb1", "ucb1"])
    assert reason(service, side.article_id).startswith("The policy thompson chose it.")
