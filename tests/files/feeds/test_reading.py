import gzip
import hashlib
from datetime import UTC, datetime
from pathlib import Path

import pytest

from recommender import InvalidInput
from recommender.files.feeds import documents, reading
from recommender.files.options import FileOptions
from tests.files.feeds.samples import ATOM, JSON_FEED, RSS, SITEMAP, rss
from tests.helpers import sqlite_only

PUBLISHED = datetime(2026, 3, 14, 7, 30, tzinfo=UTC)
STORY = {"category": ["Sports", "Cups"], "author": "Ana Ruiz"}, "It went to penalties. Leeds won."


def fields(item, base="", **options):
    [change] = reading.changes(rss(item).encode(), base, FileOptions(**options))
    return {"id": change.id, **change.fields}


@sqlite_only
@pytest.mark.parametrize(
    ("name", "document", "article_id", "rest"),
    [
        ("feed.xml", RSS, "a1", STORY),
        ("feed", ATOM, "urn:a1", STORY),
        ("feed.json", JSON_FEED, "1", STORY),
        ("news.xml.gz", SITEMAP, "https://news.example/final", ({"category": ["Sports", "Cups"]}, None)),
    ],
    ids=["RSS", "Atom", "JSON Feed", "sitemap"],
)
def test_each_kind_of_feed_gives_the_story(service, name, document, article_id, rest):
    Path(name).write_bytes(gzip.compress(document.encode()) if name.endswith(".gz") else document.encode())
    assert service.import_articles(name).changed == 1
    [one] = service.articles()
    assert (one.id, one.title, one.url) == (article_id, "Café & cup final", "https://news.example/final")
    assert (one.published_at, one.metadata) == (PUBLISHED, {"image": "https://news.example/final.jpg"})
    assert (one.attributes, one.text) == rest
    assert service.import_articles(name).changed == 0


@pytest.mark.parametrize(
    ("document", "options"),
    [
        (RSS.replace("UTF-8", "windows-1252").encode("cp1252"), {}),
        (RSS.replace("UTF-8", "UTF-16").encode("utf-16"), {}),
        (RSS.replace("UTF-8", "GB18030").encode("gb18030"), {}),
        (RSS.encode("cp1252"), {"encoding": "cp1252"}),
        (f"\n\n{RSS}".encode("utf-8-sig"), {}),
    ],
    ids=["cp1252", "UTF-16", "GB18030", "named", "blank lines"],
)
def test_the_declared_or_named_encoding_is_used(document, options):
    assert reading.changes(document, "", FileOptions(**options))[0].fields["title"] == "Café & cup final"


@pytest.mark.parametrize(
    "date",
    [
        "14 Mar 26 07:30 GMT",
        "Saturday, 14 March 2026 03:30:00 EDT",
        "Sat, 14 Mar 2026 13:00:00 +05:30",
        "Sat, 14 Mar 2026 07:30:00 -0000",
        "Sat, 14 Mar 2026 08:30:00 CET",
        "2026-03-14t07:30:00.000z",
        "2026-03-14 08:30",
    ],
)
def test_dates_are_read_as_publishers_write_them(date):
    assert fields(f"<guid>a</guid><pubDate>{date}</pubDate>", timezone="Europe/Paris")["published_at"] == PUBLISHED


def test_only_web_addresses_are_kept_and_an_id_is_never_resolved():
    odd = '<link>javascript:alert(1)</link><enclosure url="file:///a.png" type="image/png"/>'
    assert fields(f"<guid>a</guid>{odd}") == {"id": "a"}
    assert fields("<guid>17</guid>", "https://news.example/rss") == {"id": "17"}
    near = fields("<link>/a?p=1&amp;utm_id=2</link>", "https://news.example/rss")
    assert near == {"id": "https://news.example/a?p=1", "url": "https://news.example/a?p=1"}
    assert fields("<guid>https://news.example/b</guid>")["url"] == "https://news.example/b"


def test_a_pictures_caption_is_not_taken_for_the_story():
    item = """<guid>a</guid><image><title>Logo</title></image><author>ana@news.example (Ana Ruiz)</author>
        <content xmlns="http://search.yahoo.com/mrss/" url="https://news.example/a.jpg">
            <description>Photo: Agency</description><keywords>stock</keywords></content>
        <title>Cup final</title><description>Leeds won.</description>"""
    read = fields(item)
    assert (read["title"], read["text"], read["attributes"]) == ("Cup final", "Leeds won.", {"author": "Ana Ruiz"})


def test_a_long_id_becomes_its_digest_and_the_first_of_two_items_counts():
    link = "https://news.example/" + "%D0%B0" * 50
    assert fields(f"<link>{link}</link>") == {"id": hashlib.sha256(link.encode()).hexdigest(), "url": link}
    assert [one.fields for one in reading.changes(rss(("a", "New"), ("a", "Old")).encode())] == [{"title": "New"}]


NESTED = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
MALFORMED = {
    "cut short": (RSS[:-20], r"line 1\d, column \d+: is not well-formed XML"),
    "ampersand": (rss(("a", "A"), ("b", "Q&A")), "line 3, column"),
    "no id": (rss(("a", "A"), "<title>B</title>"), r"item 2 \('B'\): has neither an id nor"),
    "date": (rss(("a", "A"), "<guid>b</guid><pubDate>01/02/2026</pubDate>"), "item 2 .*date: '01/02/2026' is not"),
    "year": (rss(("a", "A"), "<guid>b</guid><pubDate>0001-01-01</pubDate>"), "item 2 .*published_at: must be"),
    "nested entities": (f'<!DOCTYPE rss [<!ENTITY e0 "ha">{NESTED}]>' + rss(("a", "&e9;")), "line 2.*entity|line 1"),
    "entity in an attribute": ('<!DOCTYPE rss [<!ENTITY e "x">]>' + rss('<guid a="&e;">a</guid>'), "declares entities"),
    "index": ("<sitemapindex><sitemap><loc>news.xml</loc></sitemap></sitemapindex>", "index of sitemaps"),
    "plain sitemap": ("<urlset><url><loc>https://news.example/</loc></url></urlset>", "without news:news"),
    "page": ("<html><body>Sign in</body></html>", "first element is 'html'"),
    "JSON type": (JSON_FEED.replace('["Sports", "Cups"]', "7"), r"items\[0\]\.tags"),
    "JSON NUL": (JSON_FEED.replace("Ana", "\\u0000"), "item 1 .*author: holds a NUL"),
    "JSON syntax": (JSON_FEED.replace('"title":', '"title"'), r"byte \d+"),
    "empty": ("", "is empty"),
}


@sqlite_only
@pytest.mark.parametrize(("document", "message"), MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_feed_names_the_place_and_stores_nothing(service, sql, document, message):
    Path("feed.xml").write_text(document)
    with pytest.raises(InvalidInput, match=f"^feed.xml: .*({message})"):
        service.import_articles("feed.xml")
    assert sql.count("article_versions") == 0


def test_no_entity_or_doctype_is_fetched(publisher, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    for target in (f"{publisher.url}/entity", (tmp_path / "private.txt").as_uri()):
        with pytest.raises(InvalidInput, match="line 2: the entity '&e;'"):
            reading.changes((f'<!DOCTYPE rss [<!ENTITY e SYSTEM "{target}">]>' + rss(("a", "&e;"))).encode())
    assert len(reading.changes((f'<!DOCTYPE rss SYSTEM "{publisher.url}/rss.dtd">' + rss(("a", "A"))).encode())) == 1
    assert publisher.requests == []


def test_the_limits_hold_for_unpacked_bytes_and_for_items(monkeypatch):
    with pytest.raises(InvalidInput, match="larger than 16 MiB"):
        reading.changes(gzip.compress(b" " * (documents.MOST_BYTES + 1), 1))
    monkeypatch.setattr(reading, "MOST_ITEMS", 1)
    with pytest.raises(InvalidInput, match="more than 1 items"):
        reading.changes(rss(("a", "A"), ("b", "B")).encode())
