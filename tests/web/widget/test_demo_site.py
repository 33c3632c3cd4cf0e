"""The demo's news site in Chromium."""

from contextlib import ExitStack

from playwright.sync_api import expect

from tests.helpers import eventually
from tests.web.widget.browsing import STATE, logged, wait
from tests.web.widget.signing import SECRET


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


def test_the_sites_own_links_leave_out_blocked_stories_while_the_service_is_away(world, page):
    def links():
        page.goto(world.site)
        return page.locator(".fallback a").evaluate_all("links => links.map(one => one.pathname.split('/').pop())")

    page.route(f"{world.address}/**", lambda route: route.abort())
    before = links()
    with ExitStack() as afterwards:
        for name in (blocked := {before[0], before[-1]}):  # one is featured, and one stands in for the widget's
            world.service.editorial.block(name)
            afterwards.callback(world.service.editorial.unblock, name)
        after = links()
    assert (len(after), blocked & set(after)) == (len(before), set())


def test_an_article_says_that_it_was_recorded_only_once_it_was(world, page):
    claim, held = page.get_by_text("has recorded that you read it"), []
    with page.expect_request_finished(lambda request: request.url.endswith("/reads")):
        page.goto(f"{world.site}/articles/unknown")
    expect(page.locator("#next")).not_to_have_attribute(STATE, "loading")
    expect(claim).to_be_hidden()

    page.route("**/reads", lambda route: held.append(route))
    page.goto(f"{world.site}/articles/a7")
    wait(page, lambda: held)
    expect(claim).to_be_hidden()
    held[0].continue_()
    expect(claim).to_be_visible()
    assert world.sql.count("read_log WHERE article_id = 'a7' AND user_id LIKE 'woman-26-%'") == 1
