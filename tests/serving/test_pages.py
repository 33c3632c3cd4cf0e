from collections import Counter, defaultdict
from datetime import timedelta

import numpy as np
import pytest

from recommender import Conflict, InvalidInput
from recommender.store.engine.database import Database
from recommender.web.app import create_app
from tests.helpers import articles, sqlite_only, traffic
from tests.web.widget.signing import SECRET, token

FRONT = [{"placement": "Top", "count": 2}, {"placement": "sports", "count": 2, "where": {"category": "sports"}}]


def ids(page):
    return [[item.article_id for item in module.items] for module in page.modules]


def shown(service, **request):
    return {item.article_id for item in service.recommend("u", count=20, **request).items}


@pytest.fixture
def service(service):
    service.put_articles(articles(8))
    return service


def test_a_page_has_no_story_twice_and_commits_once(service, sql, monkeypatch):
    service.predict()
    writes, write = [], Database.write
    monkeypatch.setattr(Database, "write", lambda *given: writes.append(1) or write(*given))
    page = service.recommend_page("u", {"age": 34}, [*FRONT, {"count": 9}])
    top, sports, rest = ids(page)
    assert len(writes) == 1
    assert sorted(top + sports + rest) == [f"a{n}" for n in range(8)]
    assert set(sports) <= {"a1", "a3", "a5", "a7"}
    columns = "impression_id, request_id, placement, position, propensity, age_band"
    assert set(sql(f"SELECT {columns} FROM impression_log")) == {
        (item.impression_id, page.request_id, placement, item.position, item.propensity, "31-40")
        for placement, module in zip(["top", "sports", None], page.modules, strict=True)
        for item in module.items
    }
    assert [[item.position for item in module.items] for module in page.modules] == [[1, 2], [1, 2], [1, 2, 3, 4]]


def test_a_repeated_page_is_the_same_and_a_changed_one_is_refused(service, sql):
    modules = [*FRONT, {"where": {"category": "none"}}, {"count": 1}]
    first = service.recommend_page("u", modules=modules, request_id="r")
    assert [len(one) for one in ids(first)] == [2, 2, 0, 1]
    assert service.recommend_page("u", modules=modules, request_id="r") == first
    for last in ({"count": 2}, {"max_age_hours": 5}, {"where_not": {"category": "news"}}, {"placement": "foot"}):
        with pytest.raises(Conflict):
            service.recommend_page("u", modules=[*modules[:-1], last], request_id="r")
    assert sql.count("impression_log") == 5


@sqlite_only
def test_the_article_on_the_screen_is_in_no_module_and_each_may_be_deferred(service, sql):
    page = service.recommend_page(
        "u", modules=[{"count": 4}, {"count": 4, "related_to": "a0", "defer": True}], exclude=["a1"]
    )
    assert sorted(name for one in ids(page) for name in one) == [f"a{n}" for n in range(2, 8)]
    assert sql.count("impression_log") == 4


@sqlite_only
def test_a_modules_propensity_is_its_frequency_given_the_modules_before(service, clock):
    traffic(service, clock, lambda _, item: 0.1 + 0.01 * int(item.article_id[1]), requests=600)
    service.refresh()
    modules = [{"candidates": ["a0", "a7"]}, {"where_not": {"category": "news"}}]
    seen, logged = defaultdict(Counter), {}
    for number in range(600):
        first, second = (one.items[0] for one in service.recommend_page(f"n{number}", modules=modules).modules)
        seen[first.article_id][second.article_id] += 1
        assert logged.setdefault((first.article_id, second.article_id), second.propensity) == second.propensity
    for (first, second), chance in logged.items():
        total = seen[first].total()
        assert abs(seen[first][second] - total * chance) < 4 * np.sqrt(total * chance * (1 - chance)) + 2


@sqlite_only
def test_where_not_leaves_out_an_article_with_any_of_the_values(service):
    service.put_articles([{"id": "b", "attributes": {"tags": ["Gore", "film"]}}, {"id": "c"}])
    assert shown(service, where_not={"Category": ["Sports", "news"], "tags": "gore"}) == {"c"}
    assert shown(service, where={"category": "news"}, where_not={"tags": [], "tier": None}) == {"a0", "a2", "a4", "a6"}
    inline = [{"id": "x", "attributes": {"tier": "gold"}}, {"id": "y"}]
    assert shown(service, articles=inline, where_not={"tier": "gold"}) == {"y"}


@sqlite_only
def test_max_age_hours_is_exact_as_time_passes(service, clock):
    clock.advance(hours=5)
    service.put_articles([{"id": "new", "published_at": clock() - timedelta(minutes=59, seconds=59)}])
    assert shown(service, max_age_hours=1) == {"new"}
    assert len(shown(service, max_age_hours=5)) == 9  # the others count from when they were first seen
    clock.advance(seconds=2)
    assert shown(service, max_age_hours=1) == set()
    assert shown(service, max_age_hours=5) == {"new"}


def test_evaluation_rebuilds_what_each_module_could_show(open_service, clock, sql):
    service = open_service(policy="uniform")
    service.put_articles([one | {"published_at": clock() - timedelta(hours=n)} for n, one in enumerate(articles(10))])
    service.editorial.cap_category("news", 1, placement="top")
    service.editorial.pin("a9", clock() + timedelta(days=1), placement="foot")
    modules = [{"placement": "top", "count": 3}, {"max_age_hours": 4.5}, {"where_not": {"category": "news"}}]
    for number in range(60):
        page = service.recommend_page(f"n{number}", modules=[*modules, {"placement": "foot", "count": 2}])
        service.click([item.impression_id for module in page.modules for item in module.items][number % 5 :: 5])
    clock.advance(minutes=11)
    service.refresh()
    result = service.evaluate("uniform")
    assert result.effective_sample_size == pytest.approx(result.impressions)  # every weight is 1
    assert result.impressions >= 6 * 60


@sqlite_only
def test_a_pin_for_a_placement_is_kept_for_it(service, clock):
    until = clock() + timedelta(hours=1)
    service.editorial.pin("a0", until)
    service.editorial.pin("a3", until, placement="Sports")
    service.editorial.pin("a2", until, position=3)
    for _ in range(10):
        top, sports, rest = ids(service.recommend_page("u", modules=[*FRONT, {"count": 3}]))
        assert (top[0], sports[0], rest[2]) == ("a0", "a3", "a2")
        assert len({*top, *sports, *rest}) == 7
    assert service.recommend("u", {"placement": "sports"}).items[0].article_id == "a3"
    assert service.recommend("u", {"placement": "newsletter"}).items[0].article_id == "a0"
    with pytest.raises(Conflict):
        service.editorial.pin("a5", until, placement="sports")
    service.editorial.pin("a3", until, position=2, placement="top")
    assert len(service.editorial.unpin("a3", placement="top").pins) == 3
    assert len(service.editorial.unpin("a3").pins) == 2


def test_a_cap_for_a_placement_replaces_the_sites_there(service):
    service.editorial.cap_category("sports", 1)
    service.editorial.cap_category("sports", 3, placement="back")
    assert [len(shown(service, user={"placement": one})) for one in ("front", "back")] == [5, 7]
    assert service.editorial.cap_category("sports", None, placement="back").placements == {}

    service.editorial.cap_frequency(2, placement="mail")
    places = ("front", "front", "mail", "mail", "mail", "front")
    assert [len(shown(service, user={"placement": one}, candidates=["a0"])) for one in places] == [1, 1, 1, 1, 0, 1]
    assert service.editorial.audit()[0].action == "capped ignored articles at 2 in 24 h in mail"


@sqlite_only
@pytest.mark.parametrize(
    ("modules", "field"),
    [
        ([], "modules"),
        ([{}] * 51, "modules"),
        ([{"count": 300}] * 2, "modules"),
        ([{}, {"count": 0}], "modules[1].count"),
        ([{}, {"placement": " "}], "modules[1].placement"),
        ([{}, {"max_age_hours": -1}], "modules[1].max_age_hours"),
        ([{}, {"where_not": {"tags": {"a": 1}}}], "modules[1].where_not.tags"),
        ([{"were": {}}], "modules[0].were"),
    ],
)
def test_a_malformed_page_names_the_place_and_logs_nothing(service, sql, modules, field):
    with pytest.raises(InvalidInput) as raised:
        service.recommend_page("u", modules=modules)
    headers = {"Authorization": f"Bearer {service.keys.create('serve')}"}
    answer = (
        create_app(service).test_client().post("/v1/pages", json={"user_id": "u", "modules": modules}, headers=headers)
    )
    assert (raised.value.field, answer.status_code, answer.json["field"]) == (field, 400, field)
    assert sql.count("impressions") == 0


@sqlite_only
def test_rules_for_a_placement_are_set_and_lifted_over_http(service):
    client = create_app(service).test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {service.keys.create('admin')}"
    bodies = {
        "pins/a1": {"until": "2027-01-01T00:00:00Z"},
        "category-caps/news": {"slots": 1},
        "frequency-cap": {"times": 2},
    }
    for path, body in bodies.items():
        rules = client.put(f"/v1/rules/{path}", json=body | {"placement": "top"}).json
    assert (rules["pins"][0]["placement"], rules["category_caps"], rules["frequency_cap"]) == ("top", {}, None)
    assert rules["placements"] == {"top": {"category_caps": {"news": 1}, "frequency_cap": {"times": 2, "hours": 24}}}
    assert all(client.delete(f"/v1/rules/{path}?placement=other").json == rules for path in bodies)
    for path in bodies:
        rules = client.delete(f"/v1/rules/{path}?placement=top").json
    assert not any(rules.values())


@sqlite_only
def test_a_browser_can_only_narrow_its_tokens_filters_and_speaks_for_one_reader(open_service, service, clock):
    client = create_app(open_service(token_secret=SECRET)).test_client()
    clock.advance(hours=3)
    service.put_articles([{"id": name, "attributes": {"tier": name}} for name in ("free", "gold", "staff")])
    signed = token(where_not={"tier": "staff"}, max_age_hours=2)

    def ask(**module):
        return client.post("/v1/reader/pages", json={"token": signed, "modules": [{"count": 20, **module}]})

    items = ask(where_not={"Tier": ["gold"]}, max_age_hours=100).json["modules"][0]["items"]
    assert [item["article_id"] for item in items] == ["free"]
    assert ask(token=token("another")).status_code == 403
    assert ask(where_not={"tier": {}}).json["field"] == "modules[0].where_not.tier"
