from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.helpers import Server, sqlite_only, traffic
from tests.web.dashboard.visitor import PATHS

MARKUP = "<img src=x onerror=alert(1)>\"'{{7*7}}"
LINKS = [
    "https://news.example/a?b=1&c=2",
    "javascript:alert(1)",
    " JaVa\tScript:alert(1)//https://x",
    "data:text/html,x",
]


@sqlite_only
def test_an_editor_uses_every_page_by_keyboard_and_on_a_phone(browser, url, open_service, clock):
    clock.now = datetime.now(UTC) - timedelta(days=3)
    service = open_service(uniform_share=0.3)
    service.put_articles(
        {"id": f"{n}{MARKUP}", "title": MARKUP + "W" * 300 * n, "url": link, "attributes": {"category": f"{n}{MARKUP}"}}
        for n, link in enumerate(LINKS)
    )
    service.campaigns.put(MARKUP, revenue=2, max_bid=1)
    service.experiments.start("trial", ["thompson"], control=0.3)
    for _ in range(3):
        readers = ({"age": 30, MARKUP: MARKUP}, {"age_band": MARKUP})
        traffic(service, clock, lambda user, item: 0.5 if item.article_id[0] == "0" else 0.1, 400, readers)
        service.run_job("refresh")
        clock.advance(hours=23)
    key = service.keys.create("admin", MARKUP)

    with Server(url, key, "--no-jobs") as server, browser.new_context() as context:
        page, address, complaints = context.new_page(), f"http://127.0.0.1:{server.port}", []
        page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
        page.goto(f"{address}/dashboard/rules")
        expect(page.get_by_label("Admin key")).to_be_focused()
        page.keyboard.type(key + "\n")
        expect(page.get_by_role("heading", level=1)).to_have_text("Editors' rules")
        for pressed in ("Tab", "Enter", "Tab"):  # the link that skips to the content, and then the search
            page.keyboard.press(pressed)
        page.keyboard.type(f"1{MARKUP}\n")
        page.get_by_role("button", name=f"Block 1{MARKUP}").press("Enter")
        expect(page.get_by_role("status")).to_have_text("The article is blocked.")
        assert service.editorial.rules().blocks == [f"1{MARKUP}"]
        expect(page.locator("#audit")).to_contain_text(f"blocked 1{MARKUP}")

        links, charts = set(), 0
        for path in PATHS:
            assert page.goto(address + path).status == 200
            assert page.locator("main img, script").count() == 0
            assert page.evaluate(
                "[...document.querySelectorAll('main input:not([type=hidden])')].every(one => one.labels.length)"
            )
            links |= set(page.evaluate("[...document.links].map(one => one.href)"))
            for width in (1200, 360):
                page.set_viewport_size({"width": width, "height": 700})
                assert page.evaluate("document.documentElement.scrollWidth") <= width, path
                charts += page.locator(".chart svg:visible .colour-0 polyline").count()
        assert charts == 6
        assert {one for one in links if not one.startswith(address)} == {LINKS[0]}

        page.goto(f"{address}/dashboard/why")
        page.get_by_label("age", exact=True).fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.locator("#shares")).to_contain_text(f"age_band = {MARKUP}")
        page.get_by_role("button", name="Sign out").press("Enter")
        expect(page.get_by_label("Admin key")).to_be_visible()
        assert complaints == []
