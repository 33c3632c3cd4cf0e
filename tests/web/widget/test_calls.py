"""The readers' calls, through Flask and through the fast path."""

import json
import re
import shutil
import subprocess
import time
import urllib.error
import urllib.request
from unittest import mock

import jwt
import pytest
from hypothesis import given
from hypothesis import strategies as st
from werkzeug.exceptions import TooManyRequests

from recommender.errors import Conflict, InvalidInput, Unavailable
from recommender.runtime.clock import DAY
from recommender.settings import load_settings
from recommender.web.app import create_app
from recommender.web.rates import RateLimit
from tests.helpers import ROOT, articles, sqlite_only
from tests.web.widget.signing import SECRET, token

SITE = "https://news.example"
ALLOW = "Access-Control-Allow-Origin"


@pytest.fixture
def service(open_service):
    service = open_service(token_secret=SECRET, cors_origins=["https://News.example:443/"])
    service.put_articles(articles(4))
    return service


@pytest.fixture
def client(service, client_of):
    return client_of(service)


def call(client, name, headers=None, **body):
    return client.post(f"/v1/reader/{name}", json={"token": token(), **body}, headers=headers)


def shown(client, **body):
    return [item["impression_id"] for item in call(client, "recommendations", **body).json["items"]]


def test_a_token_speaks_for_its_own_reader_alone(client, sql):
    first, second, _ = shown(client, token=token(user={"age": 34}), count=3, defer=True)
    assert call(client, "clicks", token=token("other"), impression_id=first).status_code == 404
    assert call(client, "activations", token=token("other"), impression_ids=[first]).status_code == 404
    assert sql.count("impression_log") == 0
    assert call(client, "clicks", impression_id=first).status_code == 204
    assert call(client, "activations", impression_ids=[second]).status_code == 204
    logged = sql("SELECT user_id, age_band, clicked FROM impression_log ORDER BY position")
    assert logged == [("u", "31-40", 1), ("u", "31-40", 0)]


@sqlite_only
def test_the_browser_cannot_say_what_is_the_backends_to_say(client, sql):
    for name, value in {"user_id": "v", "user": {}, "learn": False, "articles": [], "count": 51}.items():
        assert call(client, "recommendations", **{name: value}).json["field"] == name
    assert call(client, "clicks", impression_id="a", reward=1).json["field"] == "reward"
    assert call(client, "recommendations", exclude=["a" * 200] * 100).status_code == 413
    assert sql.count("impressions") == 0

    narrow = token(where={"category": "sports"}, learn=False)
    for where in (None, {"category": ["news", "sports"]}, {"category": None}, {"Category": None}):
        items = call(client, "recommendations", token=narrow, where=where, count=4).json["items"]
        assert {item["article_id"] for item in items} == {"a1", "a3"}
    assert call(client, "recommendations", token=narrow, where={"Category": "news"}).json["items"] == []
    assert sql("SELECT DISTINCT learn FROM impressions") == [(0,)]


@sqlite_only
def test_bad_tokens_are_refused_with_their_reason(client, client_of, service, open_service, sql):
    for sent, reason in [
        (token(secret=SECRET[::-1]), "token_secret"),
        (token(algorithm="HS512"), "HS256"),
        (jwt.encode({"sub": "u", "exp": time.time() + 60}, None, "none"), "HS256"),
        (service.keys.create("admin"), "JWT"),
        ("", "JWT"),
        ("é.é.é", "JWT"),
        (token(exp=None), "exp: is required"),
        (token(exp="soon"), "exp"),
        (token(exp=10**400), "exp"),
        (token(exp=float("nan")), "too long"),
        (token(exp=time.time() * 1000), "exp is in seconds"),
        (token(seconds=2 * 3600), "too long"),
        (token(seconds=-60), "expired"),
        (token(nbf=time.time() + 300), "not yet valid"),
        (token(aud="another service"), "audience"),
        (token(None), "sub: is required"),
        (token(17), "string"),
        (token("\0"), "sub"),
        (token(user=["a"]), "user"),
    ]:
        response = call(client, "recommendations", token=sent)
        assert response.status_code == 401
        assert reason in response.json["detail"]
    assert call(client, "recommendations", token=token(user={"age": -1})).json["field"] == "user.age"
    assert "token_secret is not set" in call(client_of(open_service()), "recommendations").json["detail"]
    assert sql.count("impressions") == 0
    assert shown(client, token=token(seconds=3610, iat=time.time() + 10))  # the backend's clock is a little fast


@sqlite_only
def test_an_expired_token_still_reports_for_a_while(client):
    [name] = shown(client, defer=True)
    for days, status in ((8, 401), (6, 204)):
        old = token(seconds=-days * DAY)
        assert call(client, "activations", token=old, impression_ids=[name]).status_code == status
        assert call(client, "clicks", token=old, impression_id=name).status_code == status


@sqlite_only
def test_the_rate_is_for_each_reader_and_each_call(client_of, service, open_service, sql):
    client = client_of(open_service(token_secret=SECRET, reader_calls_per_minute=2))
    [name], _ = shown(client), shown(client)
    refused = call(client, "recommendations")
    assert refused.status_code == 429
    assert 1 <= int(refused.headers["Retry-After"]) <= 30
    assert sql.count("impressions") == 2
    assert shown(client, token=token("other"))
    assert [call(client, "clicks", impression_id=name).status_code for _ in range(3)] == [204, 204, 429]


@given(st.lists(st.floats(0, 40), max_size=60), st.integers(1, 5))
def test_a_rate_is_never_passed_and_retry_after_is_enough(pauses, per_minute):
    now, taken = 0, []
    rate = RateLimit(per_minute, now=lambda: now)
    for pause in pauses:
        now += pause
        try:
            rate.spend("u")
        except TooManyRequests as refusal:
            assert len(taken) >= per_minute
            now += refusal.retry_after + 1e-6
            rate.spend("u")
        taken.append(now)
    for index, start in enumerate(taken):
        assert len(taken) - index <= per_minute * (1 + (now - start) / 60) + 1e-6


def test_a_call_that_counts_for_more_than_the_rate_is_made_and_then_paid_for():
    now = 0
    rate = RateLimit(2, now=lambda: now)
    rate.spend("u", 7)
    with pytest.raises(TooManyRequests) as refusal:
        rate.spend("u")
    assert refusal.value.retry_after == 180
    now += 180
    rate.spend("u")


def test_a_rate_forgets_quiet_readers_and_not_busy_ones():
    rate = RateLimit(1, remembered=3, now=lambda: 0)
    rate.spend("busy")
    for number in range(10):
        rate.spend(f"u{number}")
        with pytest.raises(TooManyRequests):
            rate.spend("busy")
    rate.spend("u0")


@sqlite_only
def test_cors_is_for_configured_origins_and_readers_calls(client, service, sql):
    for body, status in (({}, 200), ({"token": "x"}, 401), ({"count": 0}, 400)):
        response = call(client, "recommendations", {"Origin": SITE}, **body)
        assert (response.status_code, response.headers[ALLOW], response.headers["Vary"]) == (status, SITE, "Origin")
    preflight = client.options("/v1/reader/clicks", headers={"Origin": SITE})
    assert (preflight.headers[ALLOW], preflight.headers["Access-Control-Allow-Headers"]) == (SITE, "Content-Type")
    for origin in ("null", "http://news.example", f"{SITE}.other.example", f"{SITE}:8443"):
        headers = {"Origin": origin}
        for response in (
            call(client, "recommendations", headers),
            client.options("/v1/reader/clicks", headers=headers),
        ):
            assert (response.status_code, response.headers.get(ALLOW)) == (403, None)
    assert sql.count("impressions") == 1
    assert shown(client, headers={"Origin": "http://localhost"})
    assert shown(client, headers={"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"})
    headers = {"Origin": SITE, "Authorization": f"Bearer {service.keys.create('serve')}"}
    for method in ("POST", "OPTIONS"):
        assert ALLOW not in client.open("/v1/recommendations", method=method, headers=headers).headers


@pytest.mark.parametrize("origin", ["*", "news.example", f"{SITE}/page", "https://*.example"])
def test_an_origin_that_could_never_match_is_refused(origin):
    with pytest.raises(InvalidInput, match="cors_origins"):
        load_settings(cors_origins=[origin])


def link(service, url):
    service.put_articles([{"id": "mailed", "url": url}])
    return f"/v1/go/{service.recommend(f'reader of {url}', candidates=['mailed']).items[0].impression_id}"


def test_a_link_logs_a_click_and_leads_to_the_stored_url(client, service, clock, sql):
    path, late = link(service, f"{SITE}/a?b=1#c"), link(service, f"{SITE}/a?b=1#c")
    assert client.head(path).status_code == client.get(path, headers={"Sec-Purpose": "prefetch"}).status_code == 302
    assert sql.one("SELECT sum(clicked) FROM impression_log") == 0
    responses = [client.get(path), client.get(f"{path}?url=https://other.example")]
    service.retire_articles(["mailed"])
    clock.advance(days=30)
    for response in (*responses, client.get(late)):
        assert (response.status_code, response.location) == (302, f"{SITE}/a?b=1#c")
        assert response.headers["Cache-Control"] == "no-store"
    assert sql.one("SELECT sum(clicked) FROM impression_log") == 1
    assert [client.get(f"/v1/go/{name}").status_code for name in ("made-up", "%00")] == [404, 400]


@sqlite_only
@pytest.mark.parametrize(
    ("stored", "query", "expected"),
    [
        ("/a", "utm_source=mail&utm_campaign=May+sale&mc_cid=7", "/a?utm_source=mail&utm_campaign=May+sale&mc_cid=7"),
        ("/a?b=%2F&utm_source=rss&utm_id=1#c", "utm_source=mail", "/a?b=%2F&utm_id=1&utm_source=mail#c"),
        ("/?p=1", "p=2&redirect_to=//other.example&utm_term=", "/?p=1&utm_term="),
        ("/a", "utm_%0D%0A=%26p%3D2%23%C3%A9", "/a?utm_%0D%0A=%26p%3D2%23%C3%A9"),
    ],
)
def test_a_link_passes_on_its_campaign_and_nothing_else(client, service, sql, stored, query, expected):
    assert client.get(f"{link(service, SITE + stored)}?{query}").location == SITE + expected
    assert sql.one("SELECT sum(clicked) FROM impression_log") == 1


@sqlite_only
def test_a_link_leads_only_to_a_web_address(client, service, sql, monkeypatch):
    for url in (
        None,
        "/a",
        "//a.example",
        "javascript:alert(1)",
        "https:",
        "http://[",
        "http://a:b",
        f"{SITE}/\r\nA: b",
    ):
        response = client.get(link(service, url))
        assert (response.status_code, response.location) == (404, None)
    assert sql.one("SELECT sum(clicked) FROM impression_log") == 0
    path = link(service, " HTTPS://bücher.example/é ü%20 ")

    for error in (Unavailable("the disk is full"), Conflict("it has another outcome")):
        monkeypatch.setattr(service, "click", mock.Mock(side_effect=error))
        assert client.get(path).location == "https://xn--bcher-kva.example/%C3%A9%20%C3%BC%20"


@sqlite_only
@pytest.mark.parametrize("language", ["python", "js"])
def test_the_docs_snippets_sign_tokens_that_work(client, sql, monkeypatch, language):
    [code] = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/widget.md").read_text(), re.DOTALL)
    monkeypatch.setenv("RECOMMENDER_TOKEN_SECRET", SECRET)
    if language == "python":
        exec(code, names := {})
        signed = names["token"]
    elif node := shutil.which("node"):
        script = f"{code}process.stdout.write(token)"
        signed = subprocess.check_output([node, "--input-type=module"], input=script, text=True)
    else:
        pytest.skip("Node is not installed")
    assert shown(client, token=signed)
    assert sql("SELECT user_id, gender, age_band FROM impression_log") == [("u1", "female", "31-40")]


def test_flask_and_the_fast_path_answer_readers_alike(world):
    client, opener = (
        create_app(world.service).test_client(),
        urllib.request.build_opener(urllib.request.ProxyHandler({})),
    )
    mine = world.service.recommend("lanes").items[0].impression_id
    calls = [
        ("recommendations", {"token": token(), "where": {"category": []}, "user_id": "other"}),
        ("recommendations", {"token": token(seconds=-60)}),
        ("recommendations", {"token": "x" * 20_000}),
        *(("clicks", {"token": token(sub), "impression_id": mine}) for sub in ("lanes", "other")),
        *(("activations", {"token": token(sub), "impression_ids": [mine]}) for sub in ("lanes", "other")),
        *(("reads", {"token": token(), "reads": [{"article_id": "bare", "user_id": sub}]}) for sub in ("u", "other")),
    ]
    statuses = set()
    for headers in ({}, {"Origin": world.site}, {"Origin": "https://other.example"}):
        for name, body in calls:
            expected = client.post(path := f"/v1/reader/{name}", json=body, headers=headers)
            try:
                response = opener.open(urllib.request.Request(world.address + path, json.dumps(body).encode(), headers))
            except urllib.error.HTTPError as refusal:
                response = refusal
            with response:
                assert (response.status, response.read()) == (expected.status_code, expected.data)
            for header in ("Access-Control-Allow-Origin", "Vary", "Content-Type"):
                assert response.headers.get(header) == expected.headers.get(header)
            statuses.add(response.status)
    assert statuses == {200, 204, 400, 401, 403, 404, 413}
