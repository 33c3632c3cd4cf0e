import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recommender.errors import BrokenModel
from recommender.records import Rules
from recommender.store.log import figures
from recommender.web.dashboard.rules import ACTIONS
from tests.helpers import articles, sqlite_only, traffic
from tests.web.dashboard.visitor import PATHS, RULES, admin, words

HEALTH = "/dashboard/health"


def test_each_page_helps_when_it_is_empty(service):
    visitor = admin(service)
    hints = ["articles import", "No impressions", "No story is being tested", "No article is live"]
    for path, hint in zip(
        PATHS, [*hints, "Nothing is pinned", "experiments start", "No campaigns", "No job has run"], strict=True
    ):
        assert hint in visitor.read(path)
    service.put_articles(articles(2))
    assert "No feature has a share yet" in visitor.read("/dashboard/why")
    service.recommend("u")
    assert "0 of 1 impression" in visitor.read("/")
    assert "no such page" in visitor.read("/dashboard/nothing", 404)


@sqlite_only
def test_the_overview_says_how_fresh_it_is_and_what_is_wrong(open_service, clock, monkeypatch):
    service = open_service(policy="ucb1", uniform_share=0.5)
    service.put_articles(articles(4))
    for _ in range(2):
        traffic(service, clock, lambda user, item: 0.6 if item.article_id == "a1" else 0.02, 600)
        service.run_job("refresh")
    visitor = admin(service)
    assert "more often than random" in (page := visitor.read("/"))
    assert "as of 14 Mar 2026, 09:22 UTC" in page
    assert "is late" not in page
    assert "The policy ucb1 has no features" in visitor.read("/dashboard/why")

    def fail(*_):
        raise BrokenModel("the fit failed")

    traffic(service, clock, lambda user, item: 0, 600)
    monkeypatch.setattr(figures, "MOST_UNTALLIED", 10)
    assert "Figures go up to 14 Mar 2026, 09:11 UTC" in (page := visitor.read("/"))
    assert "The refresh job is late" in page
    service.refresh()
    with monkeypatch.context() as patch, pytest.raises(BrokenModel):  # noqa: PT012
        patch.setattr("recommender.learning.Learning.learn", fail)
        service.run_job("refit")
    for path in ("/", HEALTH):
        assert "The last refit job failed: the fit failed." in (page := visitor.read(path))
        assert "Clicks have collapsed" in page
    clock.advance(hours=3)
    assert "The last was shown 3 hours ago" in visitor.read("/?hours=1")
    service.run_job("refit")
    assert "The last refit job failed" not in (page := visitor.read(HEALTH))
    assert "refit Failed 3 hours ago" in page


def test_a_rollback_holds_until_it_is_resumed(service, clock, sql):
    service.put_articles(articles(2))
    traffic(service, clock, lambda user, item: 0.2, 50)
    damaged, old, new = (service.refit().version for _ in range(3))
    visitor = admin(service)
    assert visitor.post(f"{HEALTH}/activate", version=old).location == HEALTH
    assert f"Version {old} is held" in visitor.read("/")
    sql("UPDATE models SET format = 0 WHERE id = :id", id=damaged)
    for version, status in ((damaged, 409), (10**30, 404), ("one", 400)):
        refused = visitor.post(f"{HEALTH}/activate", version=version)
        assert refused.status_code == status
        assert "Nothing was changed" in words(refused)
    assert service.recommend("u").model_version == old
    visitor.post(f"{HEALTH}/resume")
    assert service.recommend("u").model_version == new


@sqlite_only
def test_each_rule_is_set_and_lifted_and_a_refused_form_keeps_its_values(service, clock):
    service.put_articles(articles(3))
    visitor, nothing = admin(service), service.editorial.rules()
    for form in (
        {"do": "pin", "article_id": "a0", "position": "2", "hours": "1.5"},
        {"do": "block", "article_id": "a1"},
        {"do": "cap_category", "category": "Sports", "slots": "1"},
        {"do": "cap_frequency", "times": "3", "hours": "12"},
    ):
        assert ACTIONS[form["do"]][1] in visitor.read(visitor.post(RULES, **form).location)
    assert [item.article_id for item in service.recommend("u", count=3).items] == ["a2", "a0"]
    page = visitor.read(RULES)
    for said in ("position 2 · ends in 90 minutes", "sports at most 1 slot", "3 times within 12 hours", "blocked a1"):
        assert said in page

    for changes, status, field in (
        ({"hours": "soon"}, 400, "hours"),
        ({"hours": "1e300"}, 400, "hours"),
        ({"position": "0"}, 400, "position"),
        ({"position": "2"}, 409, "position"),
        ({"article_id": "a9"}, 404, "article_id"),
    ):
        form = {"article_id": "a2", "position": "7", "hours": "48"} | changes
        refused = visitor.post(RULES, do="pin", **form)
        assert refused.status_code == status
        assert all(f'name="{name}" value="{value}"' in refused.text for name, value in form.items())
        assert f'name="{field}"' in next(line for line in refused.text.split("<input") if "aria-invalid" in line)

    for action, article in (("unpin", "a0"), ("unblock", "a1"), ("lift_category", ""), ("lift_frequency", "")):
        visitor.post(RULES, do=action, article_id=article, category="sports")
    assert service.editorial.rules() == nothing
    assert [one.who for one in service.editorial.audit()] == [service.keys.every()[0].label] * 8


def test_no_input_gives_a_server_error(service, clock):
    service.put_articles(articles(2))
    service.campaigns.put("c", revenue=1, max_bid=1)
    service.experiments.start("e", ["thompson"], control=0.5)
    visitor = admin(service)
    token = visitor.token()
    values = st.sampled_from(["", "1", "-1", "nan", "inf", "9" * 400, "\0", "a0", "[]", '{"a": {}}']) | st.text()
    read = {
        "/": ["hours"],
        "/dashboard/winners": ["days", "by"],
        "/dashboard/why": ["article", "arm", "more", "user.age", "user.", "user.\0"],
        RULES: ["find", "found", "page", "done", "article"],
        "/dashboard/experiments": ["name"],
        "/dashboard/bidding": ["campaign"],
    }
    fields = dict.fromkeys(["article_id", "position", "hours", "category", "slots", "times"], st.just("1") | values)

    @given(
        values, st.sampled_from([(path, name) for path in read for name in read[path]]), st.fixed_dictionaries(fields)
    )
    def check(value, place, form):
        action = list(ACTIONS)[len(str(form)) % len(ACTIONS)]
        for response in (
            visitor.get(place[0], query_string={place[1]: value}),
            visitor.post(RULES, csrf=token, do=action, **form),
        ):
            assert response.status_code < 500
            assert response.mimetype == "text/html"

    check()


@pytest.mark.parametrize("shift", [0, -0.5])
def test_rewards_count_by_their_size_and_sign(open_service, clock, sql, shift):
    service, own = open_service(uniform_share=0.4), [{"id": "steady"}, {"id": "better"}]
    for _ in range(2):
        answers = service.recommend_many([{"user_id": f"u{n}", "articles": own} for n in range(250)])
        rewards = [
            (one.items[0].impression_id, shift + (0.1 if one.items[0].article_id == "steady" else n % 5 < 4))
            for n, one in enumerate(answers)
        ]
        with ThreadPoolExecutor(25) as pool:
            list(pool.map(service.reward, *zip(*rewards, strict=True)))
        clock.advance(minutes=11)
        service.refresh()
    total, means = (
        service.overview.traffic(60).total,
        sql("SELECT avg(reward) FROM impression_log GROUP BY is_uniform ORDER BY is_uniform"),
    )
    assert [total.policy.ctr.value, total.uniform.ctr.value] == pytest.approx([one for (one,) in means])
    assert service.overview.articles(1).top[0][0].id == "better"
    assert sql.one("SELECT sum(clicks) FROM daily_ctr") == sql.one("SELECT sum(clicked) FROM impression_log")
    visitor = admin(service)
    assert "less often" not in visitor.read("/")
    assert "Pin or block" not in visitor.read("/dashboard/winners")


def test_the_headlines_page_has_each_variants_rate_and_chance(service, clock):
    variants = [{"id": "dull", "title": "<b>Dull"}, {"id": "good", "title": "Good"}]
    service.put_articles([{"id": "s", "title": "Story", "variants": variants}])
    shown = traffic(service, clock, lambda _, item: item.variant_id == "good", 100)
    service.refresh()
    good = sum(item.variant_id == "good" for _, item in shown)
    page = admin(service).read("/dashboard/headlines")
    assert re.search(
        rf"Good good 100.* over 99% {good} of {good} .* <b>Dull dull 0.* under 1% 0 of {100 - good} ", page
    )


@sqlite_only
def test_a_rule_can_be_set_and_lifted_for_one_placement(service):
    service.put_articles(articles(2))
    visitor, fields = (
        admin(service),
        {"article_id": "a1", "position": 1, "hours": 2, "category": "news", "slots": 1, "times": 3},
    )
    for action in ("pin", "cap_category", "cap_frequency"):
        visitor.post(RULES, do=action, placement="Front", **fields)
    assert visitor.read(RULES).count("· in front") == 3
    for action in ("unpin", "lift_category", "lift_frequency"):
        visitor.post(RULES, do=action, placement="front", **fields)
    assert service.editorial.rules() == Rules()
