import pytest

from recommender import Article
from recommender.web.api.articles import ArticleChange
from tests.helpers import articles, sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def call(service, client_of):
    client, keys = client_of(service), {role: service.keys.create(role) for role in ("serve", "admin")}

    def send(method, path, body=None, role="admin"):
        return client.open(path, method=method, json=body, headers={"Authorization": f"Bearer {keys[role]}"})

    return send


def test_a_patch_changes_the_fields_given(service, call):
    path = "/v1/articles/https%3A%2F%2Fnews.example%2F%3Fp%3D1"
    service.put_articles([{"id": "https://news.example/?p=1", "title": "Old", "url": "/1", "attributes": {"a": 1}}])
    before = call("GET", path).json
    change = {"title": "New", "url": None, "expires_at": "2027-01-01T00:00:00Z", "attributes": {"b": 2}}
    after = call("PATCH", path, change).json
    assert after == call("GET", path).json == before | change | {"attributes": {"a": 1, "b": 2}}
    assert call("PATCH", path, before | {"attributes": {"a": 1, "b": None}}).json == before
    assert [call("PATCH", path, bad).json["field"] for bad in ({"id": "b"}, {"titel": "x"})] == ["id", "titel"]
    assert call("PATCH", path, {"title": "No"}, "serve").status_code == 403
    assert call("PATCH", "/v1/articles/unknown", {"title": "No"}).status_code == 404
    assert ArticleChange.__struct_fields__ == Article.__struct_fields__


def test_the_list_is_read_page_by_page(service, call):
    service.put_articles(articles(3))
    first = call("GET", "/v1/articles?limit=2", role="serve").json
    last = call("GET", f"/v1/articles?limit=2&after={first['next']}").json
    assert [[one["id"] for one in page["articles"]] for page in (first, last)] == [["a0", "a1"], ["a2"]]
    assert (last["next"], last["articles"][0]) == (None, call("GET", "/v1/articles/a2").json)
    for query, field in [("limit=0", "limit"), ("limit=x", "limit"), ("after=%00", "after"), ("page=2", "page")]:
        assert call("GET", f"/v1/articles?{query}").json["field"] == field
    parameters = call("GET", "/openapi.json").json["paths"]["/v1/articles"]["get"]["parameters"]
    assert [(one["name"], one["in"]) for one in parameters] == [("after", "query"), ("limit", "query")]
