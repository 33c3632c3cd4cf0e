"""The routes for reads and merges, through Flask and through the fast path."""

import json
from datetime import UTC, datetime

import pytest

from tests.helpers import articles, as_time, sqlite_only
from tests.web.widget.signing import SECRET, token

SITE = "https://news.example"


@pytest.fixture
def service(open_service):
    service = open_service(token_secret=SECRET, cors_origins=[SITE], reader_calls_per_minute=4)
    service.put_articles(articles(4))
    return service


@pytest.fixture
def client(service, client_of):
    client = client_of(service)
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {service.keys.create('serve')}"
    return client


def read_log(sql):
    return sql("SELECT user_id, article_id FROM read_log ORDER BY 1, 2")


def test_a_backend_reports_reads_and_merges_readers(client, sql):
    reads = [{"user_id": "/a//b/merge", "article_id": name, "read_at": "2026-03-01T09:00:00Z"} for name in ("a1", "x")]
    for times in (1, 1500):
        answer = client.post("/v1/reads", json={"reads": reads * times}).json
        assert answer == {"recorded": times, "unknown": times, "unknown_articles": ["x"]}
    refused = client.post("/v1/reads", json={"reads": [{"user_id": name, "article_id": "a2"} for name in ("u", " ")]})
    assert (refused.status_code, refused.json["field"]) == (400, "reads[1].user_id")
    assert client.post("/v1/reads", json={"reads": reads}, headers={"Authorization": "Bearer x"}).status_code == 401

    for _ in range(2):
        assert client.post("/v1/users/%2Fa//b%2Fmerge/merge", json={"into": "u1"}).status_code == 204
    assert client.post("/v1/users/u1/merge", json={}).json["field"] == "into"
    assert client.delete("/v1/users/u1/merge").status_code == 403  # which is the erasure of the id "u1/merge"
    assert read_log(sql) == [("u1", "a1")]
    assert as_time(sql.one("SELECT read_at FROM read_log")) == datetime(2026, 3, 1, 9, tzinfo=UTC)


@sqlite_only
def test_only_a_small_call_is_written_in_one_transaction(service, client, monkeypatch):
    sizes, prepare = [], service.prepare_reads
    monkeypatch.setattr(service, "prepare_reads", lambda reads: sizes.append(len(reads)) or prepare(reads))
    for size in (0, 3, 600):
        reads = [{"user_id": f"u{number}", "article_id": "a1"} for number in range(size)]
        assert client.post("/v1/reads", json={"reads": reads}).json["recorded"] == size
    assert sizes == [0, 3]


@sqlite_only
def test_a_browser_reports_only_its_own_readers_present_reads(client, sql):
    def send(*reads, signed=None, origin=SITE, **body):
        text = json.dumps({"token": signed or token(), "reads": reads, **body})
        return client.post("/v1/reader/reads", data=text, content_type="text/plain", headers={"Origin": origin})

    first = {"article_id": "a1"}
    assert send(first | {"read_at": "2026-03-01T09:00:00Z"}).json["field"] == "reads[0].read_at"
    assert send(*[first] * 21).json["field"] == "reads"
    assert send(first, signed="forged").status_code == 401
    assert send(first, origin="https://other.example").status_code == 403
    assert send(first | {"user_id": "v"}).status_code == send(first, user_id="v").status_code == 403
    assert send(first, signed=token("bot", learn=False)).json["recorded"] == 0
    assert read_log(sql) == []

    response = send(first, {"article_id": "a2", "user_id": "u"})
    assert (response.json["recorded"], response.headers["Access-Control-Allow-Origin"]) == (2, SITE)
    assert read_log(sql) == [("u", "a1"), ("u", "a2")]
    assert send(first).status_code == 429
    assert client.post("/v1/reader/recommendations", json={"token": token()}).status_code == 200


@sqlite_only
def test_related_to_reaches_the_service_by_every_route(client):
    def offered(path, **body):
        answer = client.post(path, json=body).json
        return sorted(item["article_id"] for item in answer.get("answers", [answer])[0]["items"])

    asked, others = {"count": 4, "related_to": "a1"}, ["a0", "a2", "a3"]
    assert offered("/v1/recommendations", user_id="u", **asked) == others
    assert offered("/v1/recommendations/batch", requests=[{"user_id": "u", **asked}]) == others
    assert offered("/v1/reader/recommendations", token=token(), **asked) == others
