"""The widget in Chromium, on a site of one origin that calls a real server on another."""

import json
import os
import re
import threading
import urllib.error
import urllib.request
from contextlib import chdir
from types import SimpleNamespace

import pytest
from flask import Response
from playwright.sync_api import expect
from werkzeug.serving import make_server

from recommender import Recommender
from recommender.cli.demo_site import news_site
from recommender.cli.demo_stories import stories
from recommender.web.app import create_app
from tests.helpers import ROOT, Server, Sql, eventually, free_port
from tests.web.widget.signing import SECRET, token

MARKUP = "<img src=x onerror='document.title=1'> & <b>"
ODD = [
    {"id": "script", "title": MARKUP, "url": " Java\nScript:void 0", "metadata": {"image": "data:,", "teaser": MARKUP}},
    {"id": "bare", "metadata": {"image": 7, "teaser": {"a": 1}}},
    {"id": "relative", "title": "Near", "url": "/articles/near", "metadata": {"image": "/missing.png"}},
]
PATIENT = "data-timeout=30000"
STATE = "data-recommender-state"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder, port, pages = tmp_path_factory.mktemp("widget"), free_port(), {}
    url, site = f"sqlite:///{folder}/test.db", f"http://127.0.0.1:{port}"
    with pytest.MonkeyPatch.context() as patch, chdir(folder):
        for name in [name for name in os.environ if name.startswith("RECOMMENDER_")]:
            patch.delenv(name)
        service = Recommender(url, token_secret=SECRET, cors_origins=[site])
        server = Server(url, None, "--no-jobs", token_secret=SECRET, cors_origins=json.dumps([site]))
    with service, server, Sql(url) as sql:
        service.put_articles([*stories(site), *(one | {"attributes": {"category": "odd"}} for one in ODD)])
        address = f"http://127.0.0.1:{server.port}"
        app = news_site(address, SECRET)
        app.add_url_rule("/test", "test", lambda: Response(*pages["test"]))
        web = make_server("127.0.0.1", port, app, threaded=True)
        threading.Thread(target=web.serve_forever, args=[0.02], daemon=True).start()
        yield SimpleNamespace(site=site, address=address, sql=sql, pages=pages, service=service)
        web.shutdown()


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1100, "height": 700}) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


def widget(signed, options="", where=("news",)):
    condition = json.dumps({"category": where})
    return f"<div data-recommender='{signed}' {options} data-where='{condition}' {PATIENT}><a href=/>Fallback</a></div>"


def visit(world, page, body, headers=None, site=None):
    script = f"<script src='{world.address}/widget.js' async></script>"
    world.pages["test"] = f"<!doctype html><title>Test</title>{script}{body}{script}", 200, headers
    page.goto(f"{site or world.site}/test")
    expect(page.locator(f"[data-recommender]:not([{STATE}=filled], [{STATE}=fallback])")).to_have_count(0)


def logged(world, reader):
    """Whether each impression that counts was clicked, by position."""
    query = "SELECT position, clicked FROM impression_log WHERE user_id = :reader"
    return dict(world.sql(query, reader=reader))


def wait(page, check):
    eventually(lambda: page.evaluate("true") and check())  # playwright handles routes only inside its own calls


def test_the_editors_arm_gets_the_articles_of_the_elements_own_content(world, page):
    own = "<a data-article-id=relative>One</a><a data-article-id=''>Advert</a><p><a data-article-id=bare>Two</a></p>"
    world.service.experiments.start("desk", ["editors", "editors"])
    try:
        visit(world, page, f"<div data-recommender='{token('desk')}' data-count=2 {PATIENT}>{own}</div>")
        refill = "recommender.fill(document.querySelector('div')).then((all) => all.map((one) => one.article_id))"
        eventually(lambda: page.evaluate(refill) == ["relative", "bare"])  # once the server has seen the start
    finally:
        world.service.experiments.stop()


def test_every_way_of_following_a_link_is_reported(world, page):
    policy = f"default-src 'self'; script-src {world.address}; connect-src {world.address}"
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"}
    visit(world, page, widget(token("clicker"), "data-count=6"), headers)
    links = page.locator("a.recommender-link")
    expect(page.locator(".recommender-list")).to_have_css("display", "grid")
    expect(page.get_by_text("Fallback")).to_have_count(0)
    links.nth(0).click(button="right")
    links.nth(1).click(button="middle")
    links.nth(2).click(modifiers=["ControlOrMeta"])
    target = links.nth(3).get_attribute("href")
    links.nth(3).press("Enter")
    page.wait_for_url(target)
    eventually(lambda: logged(world, "clicker") == {1: 0, 2: 1, 3: 1, 4: 1, 5: 0, 6: 0})


def test_a_click_survives_an_expired_token_and_a_failed_report(world, page):
    def expire(route):
        route.continue_(post_data=json.dumps(route.request.post_data_json | {"token": token("slow", -3600)}))

    page.clock.install()
    visit(world, page, widget(token("slow")))
    page.evaluate("addEventListener('click', event => event.preventDefault())")
    page.route("**/clicks", expire)
    page.route("**/clicks", lambda route: route.abort(), times=1)
    with page.expect_event("requestfailed"):
        page.locator("a.recommender-link").first.click()
    wait(page, lambda: page.clock.run_for(1000) or logged(world, "slow")[1])


def test_text_stays_text_and_only_web_addresses_are_used(world, page):
    visit(world, page, f"<style>ol {{ display: block }}</style>{widget(token('odd'), where=['odd'])}")
    expect(page.locator("[data-article-id=script] span")).to_have_text([MARKUP, MARKUP])
    expect(page.locator("[data-article-id=bare]")).to_have_text("bare")
    expect(page.locator("a")).to_have_attribute("href", f"{world.site}/articles/near")
    expect(page.locator("img, b")).to_have_count(0)
    expect(page.locator("ol")).to_have_css("display", "block")
    assert page.title() == "Test"


def test_the_page_keeps_its_own_content(world, page):
    warnings, signed = [], token("refused")
    page.on("console", lambda message: warnings.append(message.text))
    widgets = [widget(token("refused", -60)), widget(""), widget(signed, "data-exclude=a1"), widget(signed, where=[])]
    visit(world, page, "".join([*widgets, widget(token("served"))]))
    expect(page.get_by_text("Fallback")).to_have_count(4)
    expect(page.locator(".recommender-item")).to_have_count(3)
    for reason in ("has expired", "holds no token", "data-exclude is not JSON", "no article is eligible"):
        assert reason in str(warnings)

    other = make_server("127.0.0.1", 0, lambda *call: Response(*world.pages["test"])(*call), threaded=True)
    threading.Thread(target=other.serve_forever, args=[0.02], daemon=True).start()
    try:
        visit(world, page, widget(signed), site=f"http://127.0.0.1:{other.port}")
    finally:
        other.shutdown()
    expect(page.get_by_text("Fallback")).to_be_visible()
    assert "in cors_origins?" in warnings[-1]

    held = []
    proxy_error = {"status": 502, "body": "<h1>Bad gateway", "headers": {"Access-Control-Allow-Origin": world.site}}
    for fault in (lambda one: one.abort(), lambda one: one.fulfill(**proxy_error), lambda one: held.append(one)):
        page.route("**/recommendations", fault, times=1)
        visit(world, page, widget(signed, "data-timeout=300"))
        expect(page.get_by_text("Fallback")).to_be_visible()
    assert logged(world, "refused") == {}
    held[0].abort()


def test_deferred_impressions_count_once_they_are_seen(world, page):
    style = "<style>ol { display: block } li { height: 600px } #tall li { height: 2000px }</style>"
    hidden = widget(token("hidden"), "data-defer style='visibility: hidden; position: fixed; top: 0'")
    below = widget(token("below"), "data-defer id=below") + widget(token("tall"), "data-defer id=tall")
    visit(world, page, style + hidden + widget(token("above"), "data-defer") + below)
    eventually(lambda: logged(world, "above"))
    assert [logged(world, reader) for reader in ("above", "hidden", "below")] == [{1: 0}, {}, {}]
    page.locator("#below li").nth(1).evaluate("node => node.scrollIntoView()")
    assert eventually(lambda: logged(world, "below")) == {2: 0}
    page.locator("#tall li").first.evaluate("node => node.scrollIntoView()")
    assert eventually(lambda: logged(world, "tall")) == {1: 0}
    assert logged(world, "hidden") == {}


def test_a_quick_click_makes_all_in_view_count(world, page):
    page.add_init_script("setInterval = () => 1")  # the second never passes
    visit(world, page, widget(token("quick"), "data-defer"))
    page.locator("a.recommender-link").nth(1).click()
    eventually(lambda: logged(world, "quick") == {1: 0, 2: 1, 3: 0})


def test_the_docs_markup_works_and_can_be_filled_again(world, page):
    markup = re.findall(r"```html\n(.*?)```", (ROOT / "docs/widget.md").read_text(), re.DOTALL)[0]
    markup = markup.replace('"TOKEN"', f"{token('first')} {PATIENT}")
    visit(world, page, markup.replace("https://recommender.example", world.address))
    expect(page.locator(".recommender-item")).to_have_count(4)
    refill = """async (element, token) => {
        let announced;
        document.addEventListener("recommender:filled", event => announced = event.detail.items);
        Object.assign(element.dataset, {recommender: token, count: 2});
        return await recommender.fill(element) === announced;
    }"""
    assert page.locator("[data-recommender]").evaluate(refill, token("second"))
    expect(page.locator(".recommender-item")).to_have_count(2)
    assert world.sql.one("SELECT count(*) FROM impression_log WHERE user_id IN ('first', 'second')") == 6


def sign_in(page, signed, fill=False):
    """Set the element's token, or remove it, as a page does when its reader changes."""
    script = """(element, [token, fill]) => {
        token === null ? element.removeAttribute("data-recommender") : element.dataset.recommender = token;
        if (fill) window.filling = recommender.fill(element);
    }"""
    page.locator("#mine").evaluate(script, [signed, fill])


def expect_own_content(page):
    expect(page.locator("#mine")).to_have_text("Fallback")
    expect(page.locator("#mine")).to_have_attribute(STATE, "fallback")


def record_reports(page):
    """Give a function that lists the reports begun so far. They are noted in the page, so none is still on its way."""
    page.add_init_script("""
        const send = fetch;
        window.reports = [];
        window.fetch = (url, options) => {
            if (options.keepalive) reports.push(url.pathname.split("/").pop());
            return send(url, options);
        };
        addEventListener("click", event => event.preventDefault());""")
    return lambda: page.evaluate("reports")


def test_cards_go_when_their_reader_does(world, page):
    reports = record_reports(page)
    page.clock.install(time=0)
    page.clock.pause_at(60)
    visit(world, page, widget("", "id=mine data-defer"))
    for successor, fill in (
        (token("next", -60), True),
        (token("next"), False),
        ("?", False),
        ("", False),
        (None, False),
    ):
        sign_in(page, token("leaver"), fill=True)
        old = page.locator("a.recommender-link").first.element_handle()
        page.evaluate("new Promise(seen => new IntersectionObserver(seen).observe(mine))")
        page.clock.run_for(750)  # in view, and not yet for long enough
        sign_in(page, successor, fill)
        assert page.locator(".recommender-item").count() == 0
        expect_own_content(page)
        old.evaluate("link => { link.removeAttribute('href'); link.click() }")
        page.clock.run_for(2000)
        assert reports() == []

    sign_in(page, token("leaver"), fill=True)
    click = "(link, token) => { mine.dataset.recommender = token; link.removeAttribute('href'); link.click() }"
    page.locator("a.recommender-link").first.evaluate(click, token("next"))
    expect_own_content(page)
    assert reports() == []


def test_a_late_answer_is_shown_only_to_its_reader(world, page):
    held = []
    visit(world, page, widget("", "id=mine"))

    def ask_slowly(reader):
        held.clear()
        page.route("**/recommendations", lambda route: held.append(route), times=1)
        sign_in(page, token(reader), fill=True)
        page.evaluate("void (window.slow = filling)")
        wait(page, lambda: held)

    def late_items():
        held[0].continue_()
        return page.evaluate("slow")

    for successor in (token("other"), None):
        ask_slowly("overtaken")
        sign_in(page, successor)
        assert late_items() == []
        expect_own_content(page)

    ask_slowly("overtaken")
    sign_in(page, token("overtaker"), fill=True)
    shown = [item["article_id"] for item in page.evaluate("filling")]
    assert late_items() == []
    assert page.locator("li").evaluate_all("cards => cards.map(card => card.dataset.articleId)") == shown
    page.evaluate("addEventListener('click', event => event.preventDefault())")
    page.locator("a.recommender-link").first.click()
    eventually(lambda: logged(world, "overtaker")[1])
    assert not any(logged(world, "overtaken").values())

    ask_slowly("renewer")
    assert page.locator(".recommender-item").count() == 0
    sign_in(page, token("renewer", 900))
    assert len(late_items()) == 3


def test_a_renewed_token_keeps_the_cards_and_a_failed_fill_does_not(world, page):
    record_reports(page)
    visit(world, page, widget(token("zoë?>"), "id=mine data-defer"))
    sign_in(page, token("zoë?>", 900, user={"age": 34}))
    page.locator("a.recommender-link").first.click()
    eventually(lambda: logged(world, "zoë?>") == {1: 1, 2: 0, 3: 0})
    sign_in(page, token("zoë?>", where={"category": []}), fill=True)
    expect_own_content(page)


def test_a_copy_of_a_filled_element_does_not_keep_its_cards(world, page):
    visit(world, page, widget(token("copied"), "id=mine"))
    page.evaluate("mine.replaceWith(mine.cloneNode(true))")
    sign_in(page, token("next", -60), fill=True)
    assert page.evaluate("filling") == []
    assert page.locator(".recommender-item").count() == 0


def test_a_conflict_is_not_sent_again(world, page):
    reports = record_reports(page)
    page.clock.install()
    visit(world, page, widget(token("decided")))
    page.route("**/clicks", lambda one: one.fulfill(status=409, headers={"Access-Control-Allow-Origin": world.site}))
    with page.expect_response("**/clicks"):
        page.locator("a.recommender-link").first.click()
    for _ in range(10):
        page.clock.run_for(20_000)
    assert reports() == ["clicks"]


def card_ids(page):
    return page.locator(".recommender-item").evaluate_all("cards => cards.map(card => card.dataset.articleId)")


def test_a_pages_elements_share_a_call_and_show_no_story_twice(world, page):
    shared, alone = posts(page, "pages"), posts(page, "recommendations")
    own = token("front", user={"placement": "signed"})
    boxes = [
        widget(token("front"), "data-placement=top data-count=4"),
        widget(own, "data-placement=ignored data-count=2 data-max-age-hours=24"),
        widget(token("front"), """data-where-not='{"category": "news"}'""", where=["news", "odd"]),
    ]
    visit(world, page, "".join(boxes))
    assert (len(shared), alone, len(set(card_ids(page)))) == (1, [], 9)
    query = "SELECT placement, category, count(*) FROM impression_log WHERE user_id = 'front' GROUP BY 1, 2 ORDER BY 3"
    assert world.sql(query) == [("signed", "news", 2), (None, "odd", 3), ("top", "news", 4)]

    page.evaluate(
        "html => document.body.insertAdjacentHTML('beforeend', html)", widget(token("front"), "id=late data-count=50")
    )
    page.evaluate("recommender.fill(late)")
    assert len(set(card_ids(page))) == len(card_ids(page)) > 9


def test_a_faulty_element_does_not_empty_the_others(world, page):
    boxes = [widget(token("mixed")), widget(token("mixed"), "data-count=999"), widget(token("mixed"))]
    visit(world, page, "".join(boxes))
    expect(page.get_by_text("Fallback")).to_have_count(1)
    assert len(set(card_ids(page))) == world.sql.count("impression_log WHERE user_id = 'mixed'") == 6


def test_reading_time_counts_while_the_reader_is_there(world, page):
    page.clock.install()
    visit(world, page, widget(token("timed"), "data-count=1"))
    [article] = card_ids(page)
    page.evaluate("addEventListener('click', event => event.preventDefault())")
    page.locator("a.recommender-link").click()
    sent = posts(page, "outcomes")
    visit(world, page, widget(token("timed"), f"data-related-to={article}"))
    page.clock.fast_forward(60_000)
    page.mouse.move(5, 5)
    page.clock.fast_forward(1_000_000)  # of which the reader may have spent 90 seconds reading
    page.evaluate("dispatchEvent(new Event('pagehide'))")
    query = """SELECT i.article_id, o.name, o.value FROM outcome_log o
        JOIN impression_log i ON i.impression_id = o.impression_id WHERE i.user_id = 'timed'"""
    wait(page, lambda: world.sql(query))
    [(read, name, seconds)] = world.sql(query)
    assert (read, name, len(sent), page.evaluate("localStorage.length")) == (article, "read_seconds", 1, 0)
    assert 150 <= seconds < 240


def test_the_demos_news_site_and_a_link_to_it(world, page):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(world.site)
    page.get_by_text("Woman, 58").click()
    page.wait_for_url("**/?reader=woman-58")
    expect(page.locator(".recommender-item")).to_have_count(14)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert SECRET not in page.content()
    story = page.locator(
        ".recommender-item:not([data-variant-id]):has(img):has(a[href*='/articles/a']) .recommender-title"
    ).first
    title = story.text_content()
    story.click()
    expect(page.locator("article h1")).to_have_text(title)
    expect(page.locator("[aria-current]")).to_contain_text("Woman, 58")
    query = "SELECT user_id, age_band FROM impression_log WHERE device = 'tablet' AND clicked = 1"
    [(user_id, age_band)] = eventually(lambda: world.sql(query))
    assert (user_id.startswith("woman-58-"), age_band) == (True, "51-60")

    [item] = world.service.recommend("mailed", candidates=["a1"]).items
    page.goto(f"{world.address}/v1/go/{item.impression_id}")
    assert (page.url, logged(world, "mailed")) == (item.url, {1: 1})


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


def read_by(world, reader):
    return [name for (name,) in world.sql("SELECT article_id FROM read_log WHERE user_id = :reader", reader=reader)]


def posts(page, call):
    """Return a list that collects the bodies which the page sends to one of the readers' calls."""
    bodies = []
    page.on("request", lambda sent: sent.url.endswith(f"/reader/{call}") and bodies.append(sent.post_data_json))
    return bodies


def test_an_articles_page_is_reported_once_and_is_not_offered_on_itself(world, page):
    reads, pages = posts(page, "reads"), posts(page, "pages")
    options = ("data-related-to=bare", "data-read=bare data-exclude='[\"script\"]'")
    visit(world, page, "".join(widget(token("viewer"), one, ["odd"]) for one in options))
    [asked] = (one["modules"] for one in pages)
    assert {one.get("related_to"): one.get("exclude") for one in asked} == {"bare": None, None: ["bare", "script"]}
    page.evaluate("recommender.fill(document.querySelector('div'))")
    wait(page, lambda: read_by(world, "viewer") == ["bare"])
    assert len(reads) == 1

    page.eval_on_selector("div", "box => { box.dataset.relatedTo = 'relative'; return recommender.fill(box) }")
    wait(page, lambda: sorted(read_by(world, "viewer")) == ["bare", "relative"])


def test_a_page_without_a_box_is_reported_but_not_while_it_is_prerendered(world, page):
    reads, asked = posts(page, "reads"), posts(page, "recommendations")
    page.add_init_script("Object.defineProperty(document, 'prerendering', { value: true, writable: true })")
    script = f"<script src='{world.address}/widget.js' data-recommender={token('early')} data-read=bare></script>"
    hidden = f"<p data-recommender={token('early')} data-read=relative data-count=0>Own</p>"
    world.pages["test"] = f"<!doctype html>{script}{hidden}", 200, None
    page.goto(f"{world.site}/test")
    assert reads == []
    page.evaluate("document.prerendering = false; document.dispatchEvent(new Event('prerenderingchange'))")
    wait(page, lambda: sorted(read_by(world, "early")) == ["bare", "relative"])
    assert (len(reads), asked, page.inner_text("p")) == (2, [], "Own")
