import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
from msgspec.structs import replace

from recommender import InvalidInput, NotFound
from recommender.service import articles as calls
from recommender.store.log import staging
from tests.helpers import sqlite_only

WHOLE = {
    "id": "a",
    "title": "Old",
    "url": "https://news.example/a",
    "attributes": {"Category": "Sports", "tier": "free"},
    "metadata": {"image": "a.jpg", "teaser": "Read"},
    "value": 2,
    "published_at": datetime(2026, 3, 14, 8, 0, 0, 123456, tzinfo=UTC),
    "expires_at": datetime(2026, 4, 1, tzinfo=UTC),
    "text": "Body",
    "embedding": [0.1, -0.2],
    "variants": [{"id": "b", "title": "B"}],
}
VECTOR = [0.3, -0.1, 0.3, 0.9]


@pytest.fixture
def stored(service):
    service.put_articles([WHOLE])
    return service.get_article("a")


def imported(service, text, name="articles.csv", **options):
    Path(name).write_text(text)
    return service.import_articles(name, **options)


def test_an_update_changes_only_what_it_gives(service, stored, sql):
    assert service.update_article("a", title="New") == replace(stored, title="New")
    assert service.recommend("u").items[0].article_id == "a"
    changed = service.update_article(
        "a", attributes={"category": "Arts", "Tier": None}, metadata={"image": None}, value=None, text=None
    )
    expected = {"attributes": {"category": "Arts"}, "metadata": {"teaser": "Read"}, "value": 1, "text": None}
    assert changed == service.get_article("a") == replace(stored, title="New", **expected)
    assert service.update_article("a", title="New") == changed
    assert sql.count("catalogue_changes") == 3


@sqlite_only
@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"titel": "x"}, "titel"),
        ({"value": -1}, "value"),
        ({"attributes": ["x"]}, "attributes"),
        ({"attributes": {"a": {"b": 1}}}, "attributes.a"),
        ({"expires_at": datetime(2026, 3, 1, tzinfo=UTC)}, "expires_at"),
        ({"variants": [{"id": "b"}]}, "variants[0].title"),
    ],
)
def test_a_bad_update_names_its_field_and_changes_nothing(service, stored, fields, field):
    with pytest.raises(InvalidInput) as refused:
        service.update_article("a", title="New", **fields)
    assert (refused.value.field, service.get_article("a")) == (field, stored)


def test_an_update_neither_adds_an_article_nor_brings_one_back(service, stored):
    service.retire_articles(["a"])
    for name in ("a", "unknown"):
        with pytest.raises(NotFound):
            service.update_article(name, title="New")
    assert list(service.articles()) == []


def test_updates_at_once_lose_no_field(open_service, stored):
    services = [open_service(), open_service()]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: services[n % 2].update_article("a", metadata={f"k{n}": n}), range(24)))
    assert services[0].get_article("a").metadata == stored.metadata | {f"k{n}": n for n in range(24)}


def test_an_update_during_an_import_loses_the_fields_of_neither(service, stored, sql):
    service.put_articles([{"id": "outside"}])

    def meanwhile(done, total):
        service.update_article("a", value=5, text="Later")
        service.update_article("outside", value=3)
        service.put_articles([{"id": "it's new", "value": 4}])

    assert imported(service, "id,title\na,New\nit's new,Too\nb,B\n", progress=meanwhile).changed == 3
    assert service.get_article("a") == replace(stored, title="New", value=5, text="Later")
    assert [(one.title, one.value) for one in service.articles()] == [("New", 5), ("B", 1), ("Too", 4), (None, 3)]
    assert sql.count("article_versions WHERE article_id = 'a'") == 3


def test_a_large_put_is_not_undone_by_an_update_that_came_while_it_was_staged(service, stored, monkeypatch):
    def put_and_update(stage, versions, put=staging.Stage.put):
        count = put(stage, versions)
        service.update_article("a", value=5)
        return count

    monkeypatch.setattr(staging, "PUT_AT_ONCE", 0)
    monkeypatch.setattr(staging.Stage, "put", put_and_update)
    service.put_articles([{"id": "a", "title": "New"}])
    assert service.get_article("a") == type(stored)("a", "New")


def test_a_file_changes_only_its_columns_unless_it_replaces(service, stored):
    assert imported(service, "id,title\na,New\n").changed == 1
    assert service.get_article("a") == replace(stored, title="New")
    imported(service, "id,category,url\na,,\n")
    assert service.get_article("a") == replace(stored, title="New", url=None, attributes={"tier": "free"})
    imported(service, "id,title\na,New\n", replace=True)
    assert service.get_article("a") == type(stored)("a", "New")


@sqlite_only
def test_a_key_that_a_row_of_json_leaves_out_stays_and_a_null_clears(service, stored):
    rows = [{"id": "a", "title": "New", "url": None, "tier": None}, {"id": "b", "text": "B", "category": "Arts"}]
    imported(service, json.dumps(rows), "articles.json")
    assert service.get_article("a") == replace(stored, title="New", url=None, attributes={"Category": "Sports"})


@sqlite_only
def test_a_file_gives_keys_of_metadata_and_variants(service, stored):
    text = 'id,picture,metadata.imageAlt,variants\na,b.jpg,7,"[{""id"": ""c"", ""title"": ""C""}]"\n'
    assert imported(service, text, columns={"metadata.image": "picture"}).attributes == []
    article = service.get_article("a")
    assert article.metadata == {"image": "b.jpg", "imageAlt": "7", "teaser": "Read"}
    assert ([one.title for one in article.variants], article.attributes) == (["C"], stored.attributes)
    imported(service, "ID,METADATA.IMAGE\na,c.jpg\n")
    assert service.get_article("a").metadata == article.metadata | {"image": "c.jpg"}
    with pytest.raises(InvalidInput, match=r"line 2, column 'variants.*is required"):
        imported(service, 'id,variants\na,"[{""id"": ""c""}]"\n')


@sqlite_only
def test_a_row_that_contradicts_the_stored_article_is_named(service, stored):
    with pytest.raises(InvalidInput, match="line 3, column 'expires_at': must be later than published_at"):
        imported(service, "id,expires_at\nb,2026-03-01\na,2026-03-01\n")
    assert list(service.articles()) == [stored]


@sqlite_only
def test_a_vector_among_the_attributes_is_pointed_to_embedding(service, stored):
    article = {"id": "a", "attributes": {"topics": VECTOR}}
    for way_in in (
        lambda: service.put_articles([article]),
        lambda: service.update_article(**article),
        lambda: service.recommend("u", articles=[article]),
        lambda: imported(service, f'id,topics\na,"{VECTOR}"\n'),
        lambda: imported(service, json.dumps(article), "nested.jsonl"),
        lambda: imported(service, json.dumps({"id": "a", "topics": VECTOR}), "flat.jsonl"),
    ):
        with pytest.raises(InvalidInput, match=r"topics.*`embedding`"):
            way_in()
    tags = {"years": [2026, 2024, 2024], "sizes": [8.5, 7.5, 9], "odds": ["0.5", "0.1", "0.2"]}
    assert service.update_article("a", attributes=tags).attributes == stored.attributes | tags
    assert service.recommend("u", where={"odds": [0.5, 0.25, 0.75]}).items[0].article_id == "a"


def test_the_list_has_every_listed_article_once_in_pages_of_a_bounded_size(service, monkeypatch):
    ids = sorted([*(f"a{n}" for n in range(120)), "Z", "é", "https://news.example/?p=1"])
    service.put_articles([{"id": one, "text": one} for one in [*ids, "retired"]])
    service.retire_articles(["retired"])
    service.update_article("a7", title="Changed")
    assert service.article_page(ids[-3], 2).next is None
    monkeypatch.setattr(calls, "PAGE_BYTES", 1)
    assert len(service.article_page().articles) < len(ids)
    assert [(one.id, one.text) for one in service.articles()] == [(one, one) for one in ids]
