import hashlib

import pytest

from tests.helpers import articles, sqlite_only
from tests.web.widget.signing import SECRET, token

SITE = "https://news.example"


def anonymous(number):
    return f"anonymous.{number:032x}"


@pytest.fixture
def calling(open_service, client_of):
    def make(**settings):
        service = open_service(clock=None, cors_origins=[SITE], **settings)
        service.put_articles([one | {"url": f"{SITE}/?p={one['id']}"} for one in articles(4)])
        client = client_of(service)
        return lambda call, origin=SITE, **body: client.post(
            f"/v1/reader/{call}", json=body, headers={"Origin": origin}
        )

    return make


@sqlite_only
def test_anonymous_readers_are_off_until_they_are_switched_on(calling):
    for settings in ({}, {"token_secret": SECRET}):
        refused = calling(**settings)("recommendations", token=anonymous(1))
        assert (refused.status_code, "anonymous_readers" in refused.json["detail"]) == (401, True)


@sqlite_only
def test_an_anonymous_reader_has_an_id_of_their_own_and_cannot_widen_the_filter(calling, sql):
    call = calling(anonymous_readers=True, anonymous_where={"category": "news"}, token_secret=SECRET)
    items = call("recommendations", token=anonymous(1), count=4, where={"category": ["news", "sports"]}).json["items"]
    assert {one["article_id"] for one in items} == {"a0", "a2"}
    reader = f"browser:{hashlib.sha256(anonymous(1).encode()).hexdigest()[:32]}"
    assert sql("SELECT DISTINCT user_id FROM impression_log") == [(reader,)]

    knowing_the_id = reader.replace("browser:", "anonymous.")
    tokens = ["anonymous.u1", knowing_the_id, anonymous(2), anonymous(1)]
    clicks = [call("clicks", token=one, impression_id=items[0]["impression_id"]).status_code for one in tokens]
    assert clicks == [401, 404, 404, 204]
    assert call("reads", token=anonymous(1), reads=[{"article_id": "a1", "user_id": "u1"}]).status_code == 403
    assert call("recommendations", "https://other.example", token=anonymous(1)).status_code == 403
    assert len(call("recommendations", token=token("u1"), count=4).json["items"]) == 4


@sqlite_only
def test_new_anonymous_ids_share_one_limit_that_spares_signed_readers(calling):
    limits = {"anonymous_calls_per_minute": 2, "reader_calls_per_minute": 1}
    call = calling(anonymous_readers=True, token_secret=SECRET, **limits)
    answers = [call("recommendations", token=one) for one in (*map(anonymous, [1, 1, 1, 2, 3]), token("u1"))]
    assert [one.status_code for one in answers] == [200, 429, 429, 200, 429, 200]
    assert "anonymous_calls_per_minute" in answers[4].json["detail"]
    assert int(answers[4].headers["Retry-After"]) > 0


def test_a_page_finds_its_article_by_its_url(calling):
    call = calling(anonymous_readers=True)
    found = [
        call("article", token=anonymous(1), url=f"{SITE}/{rest}").json["article_id"]
        for rest in ("?p=a1", "?utm_source=mail&p=a2#comments", "", "?p=a")
    ]
    assert found == ["a1", "a2", None, None]
    assert call("article", token="wrong", url=SITE).status_code == 401
