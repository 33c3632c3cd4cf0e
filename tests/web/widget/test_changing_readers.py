"""What becomes of the widget's cards in Chromium when a page's token changes."""

from playwright.sync_api import expect

from tests.helpers import eventually
from tests.web.widget.browsing import STATE, logged, record_reports, visit, wait, widget
from tests.web.widget.signing import token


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
