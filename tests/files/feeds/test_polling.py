import base64
import gzip
import json
import logging
import time
from datetime import timedelta

import pytest

from recommender import InvalidInput, RecommenderError
from recommender.files.feeds import documents
from recommender.jobs import schedule
from tests.files.feeds.samples import RSS, publishing, rss
from tests.helpers import eventually, sqlite_only


def titles(service):
    return {one.id: one.title for one in service.articles()}


def test_a_poll_is_conditional_and_an_unchanged_one_makes_no_revision(open_service, publisher, sql):
    validators = {"ETag": '"one"', "Last-Modified": "Sat, 14 Mar 2026 08:00:00 GMT"}
    publisher.pages["/rss"] = 200, validators | {"Content-Encoding": "gzip"}, gzip.compress(RSS.encode())
    assert open_service(feeds=[f"{publisher.url}/rss"]).run_job("feeds").changed == 1
    service = open_service(feeds=[f"{publisher.url}/rss"])
    for page in ((304, {}, ""), RSS.replace("<title>News", "<title>Later news")):
        publisher.pages["/rss"] = page
        assert service.run_job("feeds").changed == 0
        sent = publisher.requests[-1][1]
        assert [sent["If-None-Match"], sent["If-Modified-Since"]] == list(validators.values())
    assert sql.count("catalogue_changes") == 1
    assert service.recommend("u").items[0].metadata == {"image": "https://news.example/final.jpg"}


def test_polling_keeps_what_editors_did_and_what_left_the_feed(open_service, publisher, clock):
    service = open_service(feeds=[f"{publisher.url}/rss"])
    publisher.pages["/rss"] = rss(*((name, "Old") for name in ("added", "corrected", "ended", "left", "retired")))
    service.run_job("feeds")
    added = {"value": 2, "embedding": [1.0, 0.0], "attributes": {"tier": "free"}, "metadata": {"teaser": "Read"}}
    before = service.update_article("added", variants=[{"id": "b", "title": "B"}], **added)
    service.update_article("corrected", title="Right")
    service.update_article("ended", expires_at=clock() - timedelta(days=1))
    service.retire_articles(["retired"])

    redated = "<guid>ended</guid><title>New</title><pubDate>2026-03-14T08:00Z</pubDate>"
    publisher.pages["/rss"] = rss(("added", "New"), ("corrected", "Old"), redated, ("retired", "New"), ("new", "New"))
    assert service.run_job("feeds").changed == 2
    assert titles(service) == {"added": "New", "corrected": "Right", "ended": "Old", "left": "Old", "new": "New"}
    after = service.get_article("added")
    assert {name: getattr(after, name) for name in added} == added
    assert after.variants == before.variants


@sqlite_only
def test_two_feeds_with_one_story_do_not_rewrite_it_in_turns(open_service, publisher, sql):
    publisher.pages |= {"/one": rss(("a", "One")), "/two": rss(("a", "Two"))}
    service = open_service(feeds=[f"{publisher.url}/one", f"{publisher.url}/two"])
    assert [service.run_job("feeds").changed for _ in range(2)] == [2, 0]


def test_a_failing_feed_stops_no_other_and_is_reported_without_its_secrets(open_service, publisher, sql, caplog):
    caplog.set_level(logging.DEBUG)
    publisher.pages |= {"/bad": rss(("a", "A")), "/good": rss()}
    private = publisher.url.replace("//", "//ana:hush@") + "/bad?key=hush"
    service = open_service(feeds=[private, f"{publisher.url}/good"])
    service.run_job("feeds")
    assert (
        dict(publisher.requests)["/bad?key=hush"]["Authorization"] == f"Basic {base64.b64encode(b'ana:hush').decode()}"
    )

    publisher.pages |= {"/bad": (200, {"ETag": "bad"}, rss(("a", "B"), ("c", "Q&A"))), "/good": rss(("b", "B"))}
    with pytest.raises(RecommenderError, match="1 of 2 feeds failed"):
        service.run_job("feeds")
    assert titles(service) == {"a": "A", "b": "B"}
    detail = sql.one("SELECT detail FROM job_runs WHERE job = 'feeds' AND status = 'failed'")
    assert f"feed 1 ({publisher.url}/bad): line 3, column" in detail
    assert f"the last feeds job failed: {detail}" in service.status().problems
    assert "hush" not in f"{detail}{caplog.text}{service.settings!r}{sql('SELECT * FROM feeds')}"

    publisher.pages["/bad"] = rss(("a", "B"))
    service.run_job("feeds")
    assert [one for one in service.status().problems if "feeds" in one] == []
    assert [headers["If-None-Match"] for _, headers in publisher.requests] == [None] * 6


def drip(start):
    def page(handler):
        handler.wfile.write(start)
        for _ in range(600):
            handler.wfile.write(b"x")
            time.sleep(0.05)

    return page


def endless(handler):
    handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
    for _ in range(2 * documents.MOST_BYTES // 2**16):
        handler.wfile.write(b" " * 2**16)


FAULTS = {
    "error": ((500, {}, RSS), "answered 500 Internal Server Error"),
    "unasked 304": ((304, {}, ""), "answered 304"),
    "cut short": ((200, {"Content-Length": 10**6}, RSS), "could not be fetched whole"),
    "slow headers": (drip(b"HTTP/1.0 200 OK\r\nX-Slow: "), "did not arrive within"),
    "slow body": (drip(b"HTTP/1.0 200 OK\r\n\r\n"), "did not arrive within"),
    "endless": (endless, "larger than 16 MiB"),
    "packed": ((200, {"Content-Encoding": "gzip"}, gzip.compress(b" " * 2**25, 1)), "larger than 16 MiB"),
    "circle": ((302, {"Location": "/rss"}, ""), "redirects more than 5 times"),
}


@sqlite_only
@pytest.mark.parametrize(("page", "message"), FAULTS.values(), ids=FAULTS)
def test_a_bad_transfer_is_named(open_service, publisher, page, message):
    publisher.pages["/rss"] = page
    service = open_service(feed_timeout_seconds=0.5 if "arrive" in message else 60)
    with pytest.raises(InvalidInput, match=f"^{publisher.url}/rss: .*{message}"):
        service.import_feed(f"{publisher.url}/rss?key=hush")


@sqlite_only
def test_only_a_redirect_within_the_origin_is_followed_and_no_address_in_a_feed(service, publisher):
    with publishing() as other:
        item = {"id": "a", "url": "story", "image": f"{other.url}/a.jpg"}
        feed = {"version": "https://jsonfeed.org/version/1.1", "next_url": f"{other.url}/2", "items": [item]}
        publisher.pages |= {
            "/old": (301, {"Location": "/news/feed?key=hush"}, ""),
            "/news/feed": json.dumps(feed),
            "/away": (302, {"Location": f"{other.url}/feed?key=hush"}, ""),
        }
        service.import_feed(publisher.url.replace("//", "//ana:hush@") + "/old")
        assert service.get_article("a").url == f"{publisher.url}/news/story"
        assert publisher.requests[1][1]["Authorization"]
        with pytest.raises(InvalidInput, match=f"redirects to another host.* name {other.url}/feed$"):
            service.import_feed(f"{publisher.url}/away")
        assert other.requests == []


@sqlite_only
def test_the_scheduler_polls_and_a_job_that_does_not_is_late(open_service, publisher, clock):
    publisher.pages["/rss"] = rss(("a", "A"))
    service = open_service(feeds=[f"{publisher.url}/rss"])
    scheduler = schedule.start(service)
    try:
        eventually(lambda: titles(service) == {"a": "A"})
    finally:
        scheduler.shutdown()

    def states(service):
        return {one.job: one.state for one in service.job_statuses()}

    assert states(service)["feeds"] == "ok"
    clock.advance(minutes=26)
    assert (states(service)["feeds"], states(open_service())["feeds"]) == ("late", "ok")


def test_the_commands_import_a_url_and_poll_from_cron(command_line, publisher, monkeypatch):
    publisher.pages["/rss"] = rss(("a", "A"))
    assert command_line(f"articles import {publisher.url}/rss --json")["changed"] == 1
    host = publisher.url.removeprefix("http://")
    for wrong in (f"ftp://ana:hush@{host}/rss", f"http://ana:hush/@{host}/rss", f"http://{host}?to=a@b&key=hush"):
        assert "hush" not in command_line(f"articles import {wrong}", fails=True)
        monkeypatch.setenv("RECOMMENDER_FEEDS", json.dumps([wrong]))
        assert "hush" not in command_line("jobs --run feeds", fails=True)
        monkeypatch.delenv("RECOMMENDER_FEEDS")
    monkeypatch.setenv("RECOMMENDER_FEEDS", json.dumps([f"{publisher.url}/rss"]))
    publisher.pages["/rss"] = rss(("b", "B"))
    assert command_line("jobs --run feeds") == "Polled 1 feed: 1 article new or changed.\n"
    del publisher.pages["/rss"]
    assert "404 Not Found" in command_line("refresh", fails=True)
    assert "404 Not Found" in command_line("status", fails=True)
