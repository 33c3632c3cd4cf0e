"""The rules page, and the API behind it, say what a rule really does."""

import re
from datetime import timedelta

import pytest

from recommender.errors import Conflict
from tests.helpers import articles, sqlite_only
from tests.web.dashboard.visitor import RULES, admin, words


def bearer(service):
    return {"Authorization": f"Bearer {service.keys.create('admin')}"}


def test_a_cap_on_a_misspelt_category_is_refused_with_the_nearest_spellings(service):
    categories = ["Sports", "arts, culture", ["politics", "world news"], 7]
    service.put_articles([{"id": f"a{n}", "attributes": {"category": one}} for n, one in enumerate(categories)])
    for typed, hint in {"sprots": "'sports'", "arts": "'arts, culture'", "news": "'world news'", "zzz": ""}.items():
        with pytest.raises(Conflict, match=f"has the category '{typed}'.*{hint}") as refused:
            service.editorial.cap_category(typed, 1)
        assert ("did you mean" in str(refused.value)) == bool(hint)
    for known in (" SPORTS", "arts, culture", "world news", "7"):
        service.editorial.cap_category(known, 1)

    visitor = admin(service)
    refused = visitor.post(RULES, do="cap_category", category="sport", slots="1", placement="")
    assert refused.status_code == 409
    assert "did you mean 'sports'? Cap it anyway" in words(refused)
    visitor.post(RULES, do="cap_category", category="sport", slots="1", force="1")
    assert visitor.read(RULES).count("No live article has it") == 1
    assert service.editorial.cap_category("sport", 2).category_caps["sport"] == 2
    for body, status in (({"slots": 1}, 409), ({"slots": 1, "force": True}, 200)):
        answer = visitor.client.put("/v1/rules/category-caps/chess", json=body, headers=bearer(service))
        assert answer.status_code == status


@sqlite_only
def test_caps_can_be_set_before_the_catalogue_has_categories(service):
    service.recommend("u", articles=[{"id": "own", "attributes": {"category": "news"}}])
    service.editorial.cap_category("sports", 1)
    service.put_articles(articles(6))
    assert len(service.recommend("u", count=6).items) == 4


def test_a_pin_that_no_reader_gets_says_why(service, clock):
    soon, later = clock() + timedelta(minutes=5), clock() + timedelta(hours=1)
    extra = {"expired": {"expires_at": soon}, "unpublished": {"published_at": soon + timedelta(minutes=5)}}
    names = ["served", "blocked", "retired", "expired", "unpublished"]
    service.put_articles([{"id": name, **extra.get(name, {})} for name in names])
    for position, name in enumerate(names, 1):
        service.editorial.pin(name, later, position)
    assert service.editorial.block("blocked").pins[1].not_served == "blocked"
    service.retire_articles(["retired"])
    clock.now = soon
    visitor = admin(service)
    pins = visitor.get("/v1/rules", headers=bearer(service)).json["pins"]
    assert [pin.get("not_served") for pin in pins] == [None, *names[1:]]
    assert re.findall(r"Not served: (\w+)", visitor.read(RULES)) == ["blocked", "retired", "expired", "not"]
    assert [item.article_id for item in service.recommend("u", count=5).items] == ["served"]
    clock.advance(minutes=5)
    marks = [pin.not_served for pin in service.editorial.unblock("blocked").pins]
    assert marks == [None, None, "retired", "expired", None]


@sqlite_only
def test_unpinning_a_row_leaves_the_articles_other_pins(service, clock):
    service.put_articles(articles(1))
    for placement in (None, "front", "mail"):
        service.editorial.pin("a0", clock() + timedelta(hours=1), placement=placement)
    visitor = admin(service)
    for placement, left in (("", ["front", "mail"]), ("front", ["mail"])):
        visitor.post(RULES, do="unpin", article_id="a0", placement=placement)
        assert [pin.placement for pin in service.editorial.rules().pins] == left


def test_the_pages_of_a_search_hold_each_match_once_and_a_block_returns_to_its_page(service):
    service.put_articles([{"id": "storm"}, *({"id": f"s{n}", "title": f"Storm {n}"} for n in range(24))])
    visitor, pages, link = admin(service), [], f"{RULES}?find=storm"
    while link:
        text = visitor.get(link).text
        pages.append(re.findall(r'aria-label="Block (\w+)"', text))
        link = "".join(re.findall(r'href="([^"]+)">Next', text)).replace("&amp;", "&")
    assert (list(map(len, pages)), pages[0][0], len({one for page in pages for one in page})) == (
        [10, 10, 5],
        "storm",
        25,
    )
    page = visitor.read(visitor.post(RULES, do="block", article_id=pages[2][0], find="storm", found="3").location)
    assert "Page 3" in page
    assert f"blocked {pages[2][0]} Storm {pages[2][0][1:]}" in page
    [change] = visitor.get("/v1/rules/audit", headers=bearer(service)).json["changes"]
    assert (change["article_id"], change["title"]) == (pages[2][0], f"Storm {pages[2][0][1:]}")


@sqlite_only
def test_numbers_are_read_as_a_browser_sends_them_and_refused_in_plain_words(service):
    service.put_articles(articles(2))
    visitor = admin(service)
    for typed, hours in {".5": 0.5, "2.": 2, " 1e1 ": 10, "+03": 3}.items():
        visitor.post(RULES, do="cap_frequency", times="2.0", hours=typed)
        assert service.editorial.rules().frequency_cap.hours == hours
    usual = {"article_id": "a0", "position": "1", "hours": "1", "times": "1", "category": "news", "slots": "1"}
    for action, field, typed, said in (
        ("cap_frequency", "hours", "721", "Hours: must be at most 720."),
        ("cap_frequency", "hours", "0", "Hours: must be above 0."),
        ("cap_frequency", "hours", "inf", "Hours: 'inf' is not a number."),
        ("cap_frequency", "times", "1001", "Times: must be at most 1,000."),
        ("cap_frequency", "times", "1.5", "Times: '1.5' is not a whole number."),
        ("cap_category", "slots", "-1", "Slots: must be at least 0."),
        ("pin", "position", "0", "Position: must be at least 1."),
        ("pin", "position", "1e30", "Position: must be at most"),
        ("pin", "article_id", "", "Article id: must not be empty."),
    ):
        assert said in words(visitor.post(RULES, do=action, **usual | {field: typed}))
