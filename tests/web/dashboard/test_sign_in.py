import pytest

from recommender.errors import Unavailable
from recommender.web.dashboard.guard import COOKIE
from recommender.web.dashboard.rules import ACTIONS
from tests.helpers import articles, sqlite_only, traffic
from tests.web.dashboard.visitor import PATHS, RULES, SIGN_IN, Visitor, admin, words


def test_a_sign_in_works_on_every_host_until_it_expires_ends_or_loses_its_key(open_service, clock, sql):
    service, elsewhere = open_service(), Visitor(open_service())

    def sign_in():
        visitor = Visitor(service, key := service.keys.create("admin"))
        elsewhere.client.set_cookie(COOKIE, token := visitor.client.get_cookie(COOKIE).value)
        assert elsewhere.get("/").status_code == 200
        assert not any(secret in str(sql("SELECT * FROM sign_ins")) for secret in (key, token))
        return visitor, key

    sign_in()
    clock.advance(hours=11.9)
    assert elsewhere.get("/").status_code == 200
    clock.advance(hours=0.2)
    assert elsewhere.get("/").status_code == 303

    sign_in()[0].post("/dashboard/sign-out")
    assert elsewhere.get("/").status_code == 303
    assert sql.count("sign_ins") == 0

    service.keys.revoke(sign_in()[1])
    assert elsewhere.get("/").status_code == 303


@sqlite_only
def test_only_an_admin_key_signs_in_and_its_cookie_is_no_key(service):
    visitor, key = Visitor(service), service.keys.create("admin")
    for path in PATHS:
        assert visitor.get(path).location.startswith(SIGN_IN)
    for wrong, said in (("", "wrong"), ("rk_\0é", "wrong"), (serve := service.keys.create("serve"), "needs admin")):
        refused = visitor.post(SIGN_IN, key=wrong)
        assert refused.status_code == 403
        assert said in words(refused)
        assert serve not in refused.text

    before = visitor.client.get_cookie(COOKIE).value
    assert visitor.post(f"{SIGN_IN}?next=health", key=f" {key} ").location == "/dashboard/health"
    cookie = visitor.client.get_cookie(COOKIE)
    assert cookie.value != before
    assert (cookie.http_only, cookie.same_site, cookie.secure) == (True, "Lax", False)
    assert visitor.get("/metrics").status_code == 401
    assert visitor.get("/metrics", headers={"Authorization": f"Bearer {cookie.value}"}).status_code == 401

    for header in ({"X-Forwarded-Proto": "https"}, {"Origin": "https://localhost"}):
        assert "Secure" in Visitor(service).post(SIGN_IN, header, key=key).headers["Set-Cookie"]


@sqlite_only
def test_a_link_keeps_its_query_through_a_sign_in_and_leads_nowhere_else(service):
    key = service.keys.create("admin")
    for link in ("/", "/?hours=24", "/dashboard/why?a=1&a=&next=%2F%2Fx&b=%C3%A9+%26%23%3F%2525", *PATHS):
        visitor = Visitor(service)
        form = visitor.get(link).location
        assert visitor.post(form, key="wrong").status_code == 403
        assert visitor.post(form, key=key).location == link
    for onward in ("https://elsewhere.example", "//elsewhere.example?a", "/\\elsewhere.example", "sign_out", "why/.."):
        assert visitor.get(SIGN_IN, query_string={"next": onward}).location == "/"
    odd = visitor.get(SIGN_IN, query_string={"next": "why?_external=1&_scheme=x&\r\nA: b#//c"})
    assert odd.location == "/dashboard/why?_external=1&_scheme=x&%0D%0AA%3A+b%23%2F%2Fc="


@sqlite_only
def test_a_double_click_signs_in_or_out_once(service, sql):
    visitor, key = Visitor(service), service.keys.create("admin")
    form = {"csrf": visitor.token(), "key": key}
    assert [visitor.post(f"{SIGN_IN}?next=why", **form).location for _ in range(2)] == ["/dashboard/why"] * 2
    assert (visitor.get("/").status_code, sql.count("sign_ins")) == (200, 1)
    form = {"csrf": visitor.token()}
    assert [visitor.post("/dashboard/sign-out", **form).location for _ in range(2)] == [SIGN_IN] * 2
    assert (visitor.get("/").status_code, sql.count("sign_ins")) == (303, 0)


@sqlite_only
def test_a_double_click_on_any_other_form_does_what_one_click_does(service, clock):
    service.put_articles(articles(2))
    for _ in range(3):
        traffic(service, clock, lambda user, item: 0.2, 50)
        service.refresh()
    visitor = admin(service)
    fields = {"article_id": "a0", "position": 1, "hours": 6, "category": "news", "slots": 1, "times": 2, "version": 2}
    forms = [(RULES, {"do": one}) for one in ACTIONS]
    for path, form in [*forms, ("/dashboard/health/activate", {}), ("/dashboard/health/resume", {})]:
        sent, results = {"csrf": visitor.token(), **fields, **form}, []
        for _ in range(2):
            clock.advance(seconds=0.2)
            response = visitor.post(path, **sent)
            results.append((response.status_code, response.location, service.editorial.audit(), service.ready()))
        assert results[0] == results[1], form or path
        assert response.status_code == 303


@sqlite_only
def test_every_form_needs_its_own_token_from_this_site(service):
    service.put_articles(articles(1))
    visitor, other, key = admin(service), admin(service), service.keys.create("admin")
    routes = visitor.client.application.url_map.iter_rules()
    paths = [one.rule for one in routes if one.endpoint.startswith("dashboard.") and "POST" in one.methods]
    assert len(paths) == 5
    form = {"do": "block", "article_id": "a0", "key": key, "version": 1}
    for path in paths:
        for token in ("", "é", other.token()):
            assert visitor.post(path, csrf=token, **form).status_code == 403
        for site in ("cross-site", "same-site"):
            assert visitor.post(path, {"Sec-Fetch-Site": site}, **form).status_code == 403
        stranger = Visitor(service).post(path, csrf=other.token(), **form)
        assert stranger.status_code == 403 or stranger.location.startswith(SIGN_IN)
        assert "Set-Cookie" not in stranger.headers
    assert visitor.post(RULES, padding="x" * 70_000, **form).status_code == 413
    assert service.editorial.audit() == []
    assert visitor.post(RULES, {"Sec-Fetch-Site": "same-origin"}, **form).status_code == 303
    assert service.editorial.rules().blocks == ["a0"]


@sqlite_only
@pytest.mark.parametrize(
    ("error", "status"), [(Unavailable("db.internal is away"), 503), (KeyError("db.internal"), 500)]
)
def test_a_failure_is_a_page_that_keeps_its_cause_to_itself(service, monkeypatch, error, status):
    def fail(token):
        raise error

    visitor = admin(service)
    monkeypatch.setattr(service.sign_ins, "find", fail)
    assert "db.internal" not in visitor.read("/", status)
    headers = visitor.get("/").headers
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert headers["Cache-Control"] == "no-store"
