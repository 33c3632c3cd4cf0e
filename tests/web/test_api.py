import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recommender import limits
from recommender.web.app import create_app
from tests.helpers import articles, eventually
from tests.web.widget.signing import SECRET, token

RECOMMEND = "/v1/recommendations"


@pytest.fixture
def service(open_service):
    return open_service(token_secret=SECRET)


@pytest.fixture
def client(service):
    service.put_articles(articles(3))
    client = create_app(service).test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = f"Bearer {service.keys.create('admin')}"
    return client


def problem(response):
    assert response.content_type == "application/problem+json"
    assert response.json["status"] == response.status_code
    return response.status_code, response.json.get("field")


@pytest.mark.parametrize(
    ("name", "path"),
    [("a b/ü?", "a%20b%2F%C3%BC%3F"), ("https://x.example//a/", "https://x.example//a/"), ("/a", "%2Fa")],
)
def test_an_articles_life(client, name, path):
    article = {
        "id": name, "title": "<b>'; --", "url": "/a", "attributes": {"Category": "Arts"},
        "metadata": {"image": [1, None]}, "value": 2, "published_at": "2026-03-14T00:00:00Z", "expires_at": None,
    }  # fmt: skip
    article |= {"text": "Zürich wins.", "embedding": [0.1, -2.0], "variants": None}
    assert client.put("/v1/articles", json={"articles": [article]}).json == {"stored": 1}
    assert client.get(f"/v1/articles/{path}").json == article
    answer = client.post(RECOMMEND, json={"user_id": "u", "where": {"category": ["arts"]}, "request_id": "r"}).json
    [item] = answer.pop("items")
    assert answer == {"request_id": "r", "model_version": 0}
    click = {"impression_id": item.pop("impression_id")}
    assert item == {
        "article_id": name,
        "position": 1,
        "propensity": 1,
        "variant_id": None,
        **{key: article[key] for key in ("title", "url", "metadata")},
    }
    assert [client.post("/v1/clicks", json=click).status_code for _ in range(2)] == [204, 204]
    assert [client.delete(f"/v1/articles/{path}").status_code for _ in range(2)] == [204, 204]
    assert problem(client.get(f"/v1/articles/{path}")) == (404, None)


def test_statuses(client, clock):
    answers = client.post(
        f"{RECOMMEND}/batch", json={"requests": [{"user_id": "u", "request_id": "r"}, {"user_id": "v", "count": 2}]}
    ).json["answers"]
    assert [len(answer["items"]) for answer in answers] == [1, 2]
    assert problem(client.post(RECOMMEND, json={"user_id": "u", "request_id": "r", "count": 2})) == (409, "request_id")
    assert problem(client.post("/v1/clicks", json={"impression_id": "made up"})) == (404, "impression_id")
    clock.advance(days=8)
    assert problem(client.post("/v1/clicks", json={"impression_id": answers[0]["items"][0]["impression_id"]})) == (
        410,
        "impression_id",
    )
    assert problem(client.delete("/v1/articles/unknown")) == problem(client.get("/nowhere")) == (404, None)
    assert problem(client.get("/v1/articles/a%00")) == (400, "id")
    assert problem(client.get(RECOMMEND)) == (405, None)


def test_every_route_needs_a_key_unless_it_is_public(client, service, open_service, sql):
    serve, revoked = service.keys.create("serve"), service.keys.create("admin")
    assert service.keys.role(revoked) == "admin"
    open_service().keys.revoke(revoked)
    eventually(lambda: not service.keys.role(revoked))
    assert serve not in str(sql("SELECT * FROM api_keys"))

    paths, statuses, public = client.get("/openapi.json").json["paths"], {}, set()
    for route, method, call in ((route, *one) for route, calls in paths.items() for one in calls.items()):
        method, path = method.upper(), re.sub("{.*?}", "a0", route)
        if not call["security"]:
            public.add(route)
            continue
        wrong = ["", "Bearer ", "Bearer wrong é", f"Bearer {revoked}", f"Basic {serve}", f"Bearer {token()}"]
        *refused, statuses[method, path] = (
            client.open(path, method=method, headers={"Authorization": one}).status_code
            for one in (*wrong, f"bearer {serve}")
        )
        assert set(refused) == {401}
        assert (statuses[method, path] == 403) == ("Role: `admin`" in call["description"])
    assert {route for route in public if not route.startswith("/v1/reader/")} == {
        "/healthz",
        "/readyz",
        "/v1/go/{impression_id}",
    }
    assert {status for (method, _), status in statuses.items() if method in ("PUT", "DELETE")} == {403}
    rules = {rule.rule.replace("<text:", "{").replace(">", "}") for rule in client.application.url_map.iter_rules()}
    assert {rule for rule in rules if rule.startswith("/v1/")} <= paths.keys()
    assert statuses["GET", "/metrics"] == statuses["GET", "/v1/articles/a0"] == 200


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


BAD_REQUESTS = [
    ({"user_id": ""}, "user_id"),
    ({"user_id": "u\0"}, "user_id"),
    ({"user_id": "u" * (limits.ID_LENGTH + 1)}, "user_id"),
    ({"request_id": "\0"}, "request_id"),
    ({"colour": "red"}, "colour"),
    *(({"count": count}, "count") for count in (0, limits.COUNT + 1, 10**30, "3", True)),
    ({"user": {"age": -1}}, "user.age"),
    ({"user": {"a": "\0"}}, "user.a"),
    ({"user": {"\0": "a"}}, "user"),
    ({"user": {"a": 10**30}}, "user.a"),
    ({"user": {"a": {"b": 1}}}, "user.a"),
    ({"user": {"a": "x" * (limits.ATTRIBUTE_VALUE_LENGTH + 1)}}, "user.a"),
    ({"user": {"a": [1] * (limits.ATTRIBUTE_VALUES + 1)}}, "user.a"),
    ({"user": {f"a{n}": 1 for n in range(limits.ATTRIBUTES + 1)}}, "user"),
    ({"where": {"a": [["b"]]}}, "where.a"),
    ({"candidates": ["\0"]}, "candidates"),
    ({"exclude": ["a"] * (limits.ID_LIST + 1)}, "exclude"),
]
BAD_ARTICLES = [
    ({"id": " "}, "id"),
    ({"title": "\0"}, "title"),
    ({"value": -1}, "value"),
    ({"published_at": "2026-01-01T00:00:00"}, "published_at"),
    ({"published_at": "0001-01-01T00:00:00+10:00"}, "published_at"),
    ({"published_at": "2026-01-02T00:00:00Z", "expires_at": "2026-01-01T00:00:00Z"}, "expires_at"),
    ({"attributes": {"a": "\0"}}, "attributes.a"),
    ({"metadata": {"\0": 1}}, "metadata"),
    ({"metadata": nested(limits.METADATA_DEPTH + 1)}, "metadata"),
    ({"metadata": {"a": ["x" * 1000] * 100}}, "metadata"),
    ({"category": "sports"}, "category"),
]


def test_bad_input_names_its_field_and_stores_nothing(client, sql):
    assert problem(client.post(RECOMMEND, json={})) == (400, "user_id")
    for change, field in BAD_REQUESTS:
        body = {"user_id": "u", **change}
        assert problem(client.post(RECOMMEND, json=body)) == (400, field)
        assert problem(client.post(f"{RECOMMEND}/batch", json={"requests": [{"user_id": "v"}, body]})) == (
            400,
            f"requests[1].{field}",
        )
    for change, field in BAD_ARTICLES:
        assert problem(client.put("/v1/articles", json={"articles": [{"id": "ok"}, {"id": "b", **change}]})) == (
            400,
            f"articles[1].{field}",
        )
    start = b'{"user_id": "u", "user": {"a": '
    for body in (
        b"",
        b"[]",
        b"{",
        b"\xff",
        b'{"user_id": "\xff"}',
        b'{"user_id": "\\ud800"}',
        *(start + end for end in (b"NaN}}", b"1e999}}", b"9" * 9000 + b"}}", b"[" * 10**5)),
    ):
        assert problem(client.post(RECOMMEND, data=body))[0] == 400
    assert problem(client.post(RECOMMEND, data=b" " * (limits.BODY_BYTES + 1)))[0] == 413
    assert (sql.count("impressions"), sql.count("articles")) == (0, 3)


def test_input_at_the_limits_is_stored(client, sql):
    name = "".join(chr(0x20000 + 97 * n) for n in range(limits.ID_LENGTH))
    article = {"id": name, "metadata": nested(limits.METADATA_DEPTH), "expires_at": "9999-12-31T23:59:59Z"}
    assert client.put("/v1/articles", json={"articles": [article]}).status_code == 200
    user = {f"a{n}": name * 4 for n in range(limits.ATTRIBUTES)}
    [item] = client.post(
        RECOMMEND, json={"user_id": name, "request_id": name, "user": user, "candidates": [name]}
    ).json["items"]
    assert client.post("/v1/clicks", json={"impression_id": item["impression_id"]}).status_code == 204
    assert sql("SELECT user_id, clicked FROM impression_log") == [(name, 1)]
    assert len(sql("SELECT * FROM articles")) == 4


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(codec=None), max_size=6)
anything = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
)
objects = st.dictionaries(st.text(max_size=4), anything, max_size=3)


@given(name=st.text(min_size=1, max_size=5), attributes=objects, other=objects)
def test_no_body_gives_a_server_error_or_an_unreadable_view(client, sql, name, attributes, other):
    article = {"id": name, "attributes": attributes, "metadata": other}
    assert client.put("/v1/articles", data=json.dumps({"articles": [article]})).status_code in (200, 400)
    for request in ({"user": attributes, "candidates": [name]}, {"where": other}):
        assert client.post(RECOMMEND, data=json.dumps({"user_id": name, **request})).status_code in (200, 400)
    assert len(sql("SELECT * FROM articles")) >= 3
    assert len(sql("SELECT * FROM impression_log")) == sql.count("impressions")
