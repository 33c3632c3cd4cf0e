"""When a deferred impression counts as seen, in Chromium."""

import pytest

from tests.helpers import eventually
from tests.web.widget.browsing import logged, record_reports, visit, wait, widget
from tests.web.widget.signing import token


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


def let_seconds_pass(page):
    """Wait until the browser has told the widget what is in the window, and then run the page's clock."""
    page.evaluate("new Promise(told => new IntersectionObserver(told).observe(document.body))")
    page.clock.run_for(3000)


@pytest.mark.parametrize(
    "wall",
    [
        "<div id=wall style='position: fixed; inset: 0; background: #0008'></div>",
        "<div id=wall style='position: fixed; inset: 60px 0 0; background: white'></div>",
        "<dialog id=wall>Cookies?</dialog><script>wall.showModal()</script>",
    ],
    ids=["whole", "most", "dialog"],
)
def test_cards_under_a_cookie_wall_count_once_it_has_gone(world, page, wall):
    reports = record_reports(page)
    page.clock.install()
    visit(world, page, f"<style>li {{ height: 200px }}</style>{widget(token(wall), 'data-defer')}{wall}")
    let_seconds_pass(page)
    assert reports() == []
    page.evaluate("wall.remove()")
    wait(page, lambda: logged(world, wall) == {1: 0, 2: 0, 3: 0})


def test_a_banner_holds_back_only_the_cards_that_it_mostly_covers(world, page):
    style = "<style>* { margin: 0 } ol { display: block } li { height: 200px }</style>"
    banner = "<div style='position: fixed; inset: 350px 0 0; background: white'></div>"
    visit(world, page, style + widget(token("bannered"), "data-defer") + banner)
    assert eventually(lambda: logged(world, "bannered")) == {1: 0, 2: 0}


@pytest.mark.parametrize("boxless", ["div, ol", "li", "div, ol, li, a"])
def test_cards_count_when_their_elements_have_no_box(world, page, boxless):
    style = f"<style>ol, span {{ display: block }} {boxless} {{ display: contents }}"
    style += " .recommender-title { height: 500px } img { display: none }</style>"
    visit(world, page, style + widget(token(boxless), "data-defer"))
    assert eventually(lambda: logged(world, boxless)) == {1: 0}
    page.locator(".recommender-title").last.evaluate("node => node.scrollIntoView()")
    eventually(lambda: logged(world, boxless) == {1: 0, 3: 0})
