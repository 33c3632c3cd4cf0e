"""Articles' text and embeddings, from Python and from files."""

import csv
import json
import math
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from recommender import Article, InvalidInput, limits
from recommender.store import article_changes, catalogue
from recommender.store.erasure import terms
from recommender.store.erasure.replacing import _Redactor
from recommender.store.log import staging
from tests.helpers import sqlite_only

TEXT = 'Zürich 東京 🚲 wins,\n"by a wheel"'


def embedded(length, *names):
    return [{"id": name, "embedding": [ord(name[-1]) + 0.5] * length} for name in names]


def stored(sql):
    return sql.count("article_versions"), sql.count("article_contents")


def json_lines(rows):
    Path("file.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return "file.jsonl"


def test_they_come_back_as_put_and_are_stored_once(service, sql):
    longest = "🚲" * limits.ARTICLE_TEXT_LENGTH
    sent = [
        Article("both", text=f" {TEXT} ", embedding=[0.1, -1 / 3]),
        Article("same", text=f" {TEXT} ", embedding=[0.1, -1 / 3]),
        Article("longest", text=longest),
        Article("empty", text=""),
        Article("neither"),
    ]
    for _ in range(2):
        service.put_articles([*sent, {"id": "array", "embedding": np.float32([1, 0.5])}])
        service.put_articles([Article("tuple", embedding=(1, 0.5))])
    assert [service.get_article(one.id) for one in sent] == sent
    assert service.get_article("array").embedding == service.get_article("tuple").embedding == [1, 0.5]
    assert stored(sql) == (7, 4)

    with service._database.read() as session:
        digests = {one.article_id: one.content for _, one in catalogue.listed(session, 0, 30)}
        found = catalogue.contents(session, [one for one in digests.values() if one], 9)
    assert digests["neither"] is None
    assert found[digests["longest"]] == (longest[:9], None)
    assert found[digests["array"]][0] == ""
    text, embedding = found[digests["both"]]
    assert (text, embedding.dtype, embedding.tolist()) == (" Zürich 東", np.float32, np.float32([0.1, -1 / 3]).tolist())

    service.put_articles([{"id": "both", "text": "Corrected"}])
    assert service.get_article("both") == Article("both", text="Corrected")


@sqlite_only
def test_bad_ones_are_named_and_store_nothing(service, sql):
    embeddings = [[math.nan, 1], [-math.inf], [1e39], [10**400], [], [[1, 2]], np.ones((2, 2)), ["1"], "[1]", b"12"]
    embeddings += [[True], np.ones(2, bool), [None], [0, -0.0], [1e-60], [1] * (limits.EMBEDDING_LENGTH + 1), 1]
    texts = ["x" * (limits.ARTICLE_TEXT_LENGTH + 1), "a\0b", "\ud800", 7]
    for field, values in (("embedding", embeddings), ("text", texts)):
        for value in values:
            with pytest.raises(InvalidInput, match=rf"^articles\[1\]\.{field}"):
                service.put_articles([{"id": "good", "text": "Fine"}, {"id": "bad", field: value}])
    assert stored(sql) == (0, 0)


@pytest.mark.parametrize("how", ["at once", "staged", "imported"])
def test_listed_embeddings_keep_one_length_and_can_all_be_switched(service, sql, monkeypatch, how):
    monkeypatch.setattr(staging, "PUT_AT_ONCE", 0 if how == "staged" else 100)
    monkeypatch.setattr(article_changes, "PER_COMMIT", 1)
    put = (lambda rows: service.import_articles(json_lines(rows))) if how == "imported" else service.put_articles

    with pytest.raises(InvalidInput, match="length 3 for the article 'b', but 2 for 'a'"):
        put(embedded(2, "a") + embedded(3, "b"))
    assert stored(sql) == (0, 0)
    put([*embedded(2, "a", "b", "c", "d"), {"id": "plain", "text": TEXT}])
    with pytest.raises(InvalidInput, match=r"length 3 for the article 'b', but 2 for 'a'.* again in one call"):
        put([{"id": "shares", "text": TEXT}, *embedded(3, "b", "c", "d", "e")])
    assert stored(sql) == (5, 5)

    service.retire_articles(["d"])
    put([*embedded(3, "a", "b"), {"id": "c", "embedding": None}])
    put(embedded(3, "e"))
    with pytest.raises(InvalidInput, match="length 2 for the article 'd', but 3"):
        put(embedded(2, "d"))


@sqlite_only
def test_inline_articles_refuse_them(service):
    for field, value in (("text", ""), ("embedding", [1.0])):
        with pytest.raises(InvalidInput, match=rf"articles\[0\]\.{field}: has no meaning"):
            service.recommend("u1", articles=[{"id": "a1", field: value}])


def test_the_numbers_of_inline_articles_never_change():
    attributes = {"category": "Sports", "tags": ["x", "y"]}
    article = Article("a1", "Cup final", "https://example.org/a1", attributes, {"k": 1}, 2.0)
    assert catalogue.offered(article)[0] == -1184337801003831201
    assert catalogue.offered(article, brought=False)[0] == -3777369834667474898
    number, version = catalogue.offered(Article("a1", "Secret"))
    erased, _ = _Redactor({terms.article_field(version, "title")}).article(number, version)
    assert erased == catalogue.offered(Article("a1"))[0] == -3566722706223243268


@sqlite_only
def test_every_format_imports_them(service):
    rows = [{"id": "a1", "text": TEXT, "embedding": [0.5, -2.0]}, {"id": "a2", "text": None, "embedding": None}]
    with open("file.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["id", "Body", "Embedding"], *[["a1", TEXT, "[0.5, -2]"]] * 2, ["a2", "", ""]])
    schema = pa.schema({"id": pa.string(), "text": pa.string(), "embedding": pa.list_(pa.float32())})
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows, schema), "file.parquet")

    imported = service.import_articles("file.csv", columns={"text": "body"})
    assert (imported.articles, imported.attributes) == (2, [])
    assert [service.get_article(row["id"]) for row in rows] == [Article(**row) for row in rows]
    assert service.import_articles("file.parquet").changed == service.import_articles(json_lines(rows)).changed == 0

    for row, message in (
        ({"id": "a3", "embedding": [math.nan]}, "'embedding': is not a JSON list of finite numbers"),
        ({"id": "a3", "embedding": [1, "2"]}, "'embedding': must be a number"),
        ({"id": "a1", "text": "Another", "embedding": [0.5, -2.0]}, "'id': 'a1' is also the id of an earlier row"),
    ):
        with pytest.raises(InvalidInput, match=f"line 3, column {message}"):
            service.import_articles(json_lines([*rows, row]))
