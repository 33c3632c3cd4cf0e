"""The README's path in Chromium: a feed, `serve` and a script tag, on a site of static pages."""

import re
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import expect

from tests.files.feeds.samples import publishing, rss
from tests.helpers import ROOT, Server, Sql, eventually

TOPICS = {"cycling": "Riders sprint up the mountain stage", "baking": "Sourdough loaves rise in the oven"}
STORIES = [f"{topic}-{number}" for topic in TOPICS for number in range(8)]


def readme(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


def item(story):
    topic = story.partition("-")[0]
    return f"""<guid>id-{story}</guid><title>{TOPICS[topic]}</title><category>{topic}</category>
        <link>/{story}?utm_source=rss</link><pubDate>{datetime.now(UTC).isoformat()}</pubDate>"""


def publish(site, path, body):
    site.pages[path] = 200, {"Content-Type": "text/html"}, f"<!doctype html><title>News</title>{body}"


def cards(page, url):
    """Open a page, and return the ids in its boxes."""
    page.goto(url)
    expect(page.locator("div[data-recommender]:not([data-recommender-state=filled])")).to_have_count(0, timeout=60_000)
    return page.locator(".recommender-item").evaluate_all("all => all.map(one => one.dataset.articleId)")


def test_a_feed_and_a_script_tag_give_a_box_that_knows_its_reader(browser, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    url = f"sqlite:///{Path('recommender.db').resolve()}"
    with publishing() as site:
        site.pages["/feed"] = rss(*map(item, STORIES))
        Path("recommender.toml").write_text(readme("toml").replace("https://news.example", site.url))
        with Server(url, None) as server, Sql(url) as sql, browser.new_context() as context:
            tags = readme("html").replace("https://recommender.example", f"http://127.0.0.1:{server.port}")
            tags = tags.replace("data-count", "data-timeout=60000 data-count")
            for path in ["", *STORIES]:
                publish(site, f"/{path}", tags)
            related = "<div data-recommender=anonymous data-related-to data-count=20 data-timeout=60000></div>"
            publish(site, "/print", f"<link rel=canonical href=/cycling-1>{tags}{related}")
            eventually(lambda: sql.count("articles") == len(STORIES), 120)
            page = context.new_page()

            def reads():
                return {row.article_id for row in sql("SELECT article_id FROM read_log")}

            page.goto(site.url)
            eventually(lambda: page.evaluate("window.recommender?.fill(document.querySelector('div'))"))
            assert "id-cycling-0" not in cards(page, f"{site.url}/cycling-0#top")
            eventually(lambda: reads() == {"id-cycling-0"})
            others = {f"id-{one}" for one in STORIES[2:]}
            assert sorted(cards(page, f"{site.url}/print")) == sorted(others)
            eventually(lambda: reads() == {"id-cycling-0", "id-cycling-1"})

            shown = [one for _ in range(3) for one in cards(page, site.url)]
            assert sum("cycling" in one for one in shown) >= 8  # of 12, though most unread stories are about baking
            clicked = shown[-4]
            page.locator(".recommender-link").first.click()
            page.wait_for_url(f"{site.url}/{clicked.removeprefix('id-')}")
            eventually(lambda: sql("SELECT article_id FROM impression_log WHERE clicked = 1") == [(clicked,)])
            [(reader,)] = sql("SELECT user_id FROM impression_log UNION SELECT user_id FROM read_log")
            assert re.fullmatch("browser:[0-9a-f]{32}", reader)

            with browser.new_context() as other:
                cards(other.new_page(), site.url)
            assert sql.one("SELECT count(DISTINCT user_id) FROM impression_log") == 2
