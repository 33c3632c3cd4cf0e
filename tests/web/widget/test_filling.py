"""What the widget shows in Chromium: its cards, or else the page's own content."""

import re
import threading

from flask import Response
from playwright.sync_api import expect
from werkzeug.serving import make_server

from tests.helpers import ROOT, eventually
from tests.web.widget.browsing import MARKUP, PATIENT, card_ids, logged, posts, visit, widget
from tests.web.widget.signing import token


def test_text_stays_text_and_only_web_addresses_are_used(world, page):
    visit(world, page, f"<style>ol {{ display: block }}</style>{widget(token('odd'), where=['odd'])}")
    expect(page.locator("[data-article-id=script] span")).to_have_text([MARKUP, MARKUP])
    expect(page.locator("[data-article-id=bare]")).to_have_text("bare")
    expect(page.locator("[data-article-id=relative] a")).to_have_attribute("href", f"{world.site}/articles/near")
    expect(page.locator("img, b")).to_have_count(0)
    expect(page.locator("ol")).to_have_css("display", "block")
    assert page.title() == "Test"


def test_an_article_without_a_web_address_takes_no_place_and_is_not_logged(world, page):
    visit(world, page, widget(token("linked"), "data-count=5", ["odd", "unlinked"]))
    shown = [name for (name,) in world.sql("SELECT article_id FROM impression_log WHERE user_id = 'linked'")]
    assert sorted(card_ids(page)) == sorted(shown) == ["bare", "relative", "script"]
    visit(world, page, widget(token("unlinked"), where=["unlinked"]) + widget(token("malformed"), where=["malformed"]))
    expect(page.get_by_role("link")).to_have_text(["Fallback", "Fallback"])
    assert logged(world, "unlinked") == {}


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


def test_the_editors_arm_gets_the_articles_of_the_elements_own_content(world, page):
    own = "<a data-article-id=relative>One</a><a data-article-id=''>Advert</a><p><a data-article-id=bare>Two</a></p>"
    world.service.experiments.start("desk", ["editors", "editors"])
    try:
        visit(world, page, f"<div data-recommender='{token('desk')}' data-count=2 {PATIENT}>{own}</div>")
        refill = "recommender.fill(document.querySelector('div')).then((all) => all.map((one) => one.article_id))"
        eventually(lambda: page.evaluate(refill) == ["relative", "bare"])  # once the server has seen the start
    finally:
        world.service.experiments.stop()
