"""Reads and checks a file of articles."""

from collections.abc import Iterator
from typing import Any

from recommender.errors import InvalidInput
from recommender.files import times
from recommender.files.table import Table
from recommender.files.values import NO_NUMBER, AttributeColumns, Reader, id_text, parse_json, reader, within
from recommender.records import EARLIEST, LATEST, Article, parse_article
from recommender.runtime.clock import moment

REQUIRED = ("id",)
OPTIONAL = ("title", "url", "published_at", "expires_at", "value", "metadata", "text", "embedding")
TIMES = ("published_at", "expires_at")


class ArticleFile:
    """Checks a table of articles, and gives them out in the file's order. Rows that are the same count once."""

    def __init__(self, table: Table) -> None:
        times.leave_out_unset(table, "published_at", "drafts, whose published_at is 0000-00-00")
        self._table, self._attributes = table, AttributeColumns(table, nested=["attributes"])
        self._value: Reader
        value, self._value = reader(table, "value") if "value" in table.columns else ("NULL", str)
        # Text and embeddings are too large to group and sort, so only their digest is, and they are fetched later.
        self._contents = f"{table.text('text')}, {_json_text(table, 'embedding')}"
        self._has_contents = not {"text", "embedding"}.isdisjoint(table.columns)
        published_at, expires_at = times.seconds(table, TIMES)
        attributes = "".join(f", {sql} AS a{index}" for index, sql in enumerate(self._attributes.sql))
        table.connection.execute(f"""
            CREATE TABLE articles AS SELECT min(record) AS record, {id_text(table, "id")} AS id,
                {table.text("title")} AS title, {table.text("url")} AS url, {value} AS value,
                {_json_text(table, "metadata")} AS metadata, {published_at} AS published_at,
                {expires_at} AS expires_at, hash({table.text("text")}, {table.text("embedding")}) AS content
                {attributes}
            FROM cells GROUP BY ALL ORDER BY record""")
        no_value = f"regexp_full_match(a.value, '{NO_NUMBER}')"
        if self._value is str:
            no_value, self._value = "TRY_CAST(a.value AS DOUBLE) IS NULL", float
        totals = "regexp_full_match(a.id, '(?i)(grand )?(totals?|sum):?|[(][0-9]+ rows?[)]')"
        totals += " AND record = (SELECT max(record) FROM articles)"
        in_range = f"BETWEEN {EARLIEST.timestamp()} AND {LATEST.timestamp()}"
        table.refuse(
            """(SELECT *, row_number() OVER (PARTITION BY id ORDER BY record) AS turn FROM articles) a
            JOIN cells USING (record)""",
            [
                ("id", "a.id IS NULL", ""),
                ("id", totals, "looks like a row of totals; remove it, or move it up if it is an article"),
                ("value", f"a.value NOT NULL AND ({no_value})", "is not a number"),
                ("id", "turn > 1", "is also the id of an earlier row, which differs from this one"),
                *(
                    (name, f"{table.text(name)} NOT NULL AND (a.{name} {in_range}) IS NOT TRUE", times.NOT_A_TIME)
                    for name in TIMES
                ),
            ],
        )
        (self.rows,) = table.one("SELECT count(*) FROM articles")

    def chunks(self, size: int) -> Iterator[list[Article]]:
        """Yield the articles, `size` at a time. Raises `InvalidInput` at the first that is not valid."""
        for rows in self._table.chunks("SELECT * EXCLUDE (content) FROM articles", size):
            contents = self._contents_of([row[0] for row in rows]) if self._has_contents else {}
            yield [self._article(row, *contents.get(row[0], (None, None))) for row in rows]

    def _contents_of(self, records: list[int]) -> dict[int, list[str | None]]:
        """Return the cells of text and embedding for some records, which are in rising order."""
        sql = f"""SELECT record, {self._contents} FROM cells
            WHERE record BETWEEN {records[0]} AND {records[-1]} AND list_contains({records}, record)"""
        return {record: cells for record, *cells in self._table.connection.execute(sql).fetchall()}

    def _article(self, row: tuple[Any, ...], text: str | None, embedding: str | None) -> Article:
        record, id, title, url, value, metadata, published, expires, *cells = row
        try:
            sent: dict[str, Any] = {"id": id, "title": title, "url": url, "attributes": self._attributes.read(cells)}
            sent |= {"published_at": moment(published), "expires_at": moment(expires), "text": text}
            sent["embedding"] = _embedding(embedding) if embedding else None
            for name, cell, read in (("value", value, self._value), ("metadata", metadata, parse_json)):
                if cell is not None and (parsed := within(name, read, cell)) is not None:
                    sent[name] = parsed
            return parse_article(sent)
        except InvalidInput as error:
            raise self._table.attribute_fault(record, error) from None


def _json_text(table: Table, name: str) -> str:
    """Return SQL for a column that holds JSON, whether the file has it as objects and lists or as text."""
    typed = name in table.columns and table.columns[name].json
    return f"({typed} ->> '$')" if typed else table.text(name)


def _embedding(cell: str) -> Any:
    try:
        return parse_json(cell)
    except InvalidInput:
        raise InvalidInput("is not a JSON list of finite numbers, such as [0.12, -0.5]", "embedding") from None
