"""Reads and checks a file of articles."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from recommender.bandit.features.attributes import attribute_name
from recommender.errors import InvalidInput
from recommender.files import times
from recommender.files.formats import literal
from recommender.files.table import Table
from recommender.files.values import NO_NUMBER, AttributeColumns, Reader, id_text, parse_json, reader, within
from recommender.records import EARLIEST, LATEST
from recommender.runtime.clock import moment
from recommender.store.article_changes import Change

REQUIRED = ("id",)
OPTIONAL = ("title", "url", "published_at", "expires_at", "value", "metadata", "text", "embedding", "variants")
TIMES = ("published_at", "expires_at")
_KEYED = "metadata."


class ArticleFile:
    """Checks a table of articles, and gives its rows out as changes, in order. Rows that are the same count once.

    With `whole`, each change also clears the fields that the table has no column for.
    """

    def __init__(self, table: Table, whole: bool) -> None:
        times.leave_out_unset(table, "published_at", "drafts, whose published_at is 0000-00-00")
        self._table, self._whole, self._keys = table, whole, _metadata_keys(table)
        table.attributes = [name for name in table.attributes if name not in self._keys]
        self._attributes = AttributeColumns(table, nested=["attributes"])
        self._value: Reader
        value, self._value = reader(table, "value") if "value" in table.columns else ("NULL", str)
        # Text and embeddings are too large to group and sort, so only their digest is, and they are fetched later.
        self._contents = f"{table.text('text')}, {_json_text(table, 'embedding')}"
        self._has_contents = not {"text", "embedding"}.isdisjoint(table.columns)
        published_at, expires_at = times.seconds(table, TIMES)
        keys = [table.columns[name].json or f"to_json({table.text(name)})::VARCHAR" for name in self._keys]
        others = "".join(f", {sql} AS a{index}" for index, sql in enumerate([*keys, *self._attributes.sql]))
        absent = ", ".join(f"({column.absent})::INT" for column in table.columns.values())
        table.connection.execute(f"""
            CREATE TABLE articles AS SELECT min(record) AS record, {id_text(table, "id")} AS id,
                {table.text("title")} AS title, {table.text("url")} AS url, {value} AS value,
                {_json_text(table, "metadata")} AS metadata, {_json_text(table, "variants")} AS variants,
                {published_at} AS published_at, {expires_at} AS expires_at,
                hash({table.text("text")}, {table.text("embedding")}) AS content, concat({absent}) AS absent {others}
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

    def chunks(self, size: int, only: Collection[str] | None = None) -> Iterator[list[Change]]:
        """Yield the rows as changes, or `only` those for some ids, at most `size` at a time."""
        wanted = "true" if only is None else f"id IN (SELECT unnest([{', '.join(map(literal, only))}]::VARCHAR[]))"
        for rows in self._table.chunks(f"SELECT * EXCLUDE (content) FROM articles WHERE {wanted}", size):
            contents = self._contents_of([row[0] for row in rows]) if self._has_contents else {}
            yield [self._change(row, *contents.get(row[0], (None, None))) for row in rows]

    def _contents_of(self, records: list[int]) -> dict[int, list[str | None]]:
        """Return the cells of text and embedding for some records, which are in rising order."""
        sql = f"""SELECT record, {self._contents} FROM cells
            WHERE record BETWEEN {records[0]} AND {records[-1]} AND list_contains({records}, record)"""
        return {record: cells for record, *cells in self._table.connection.execute(sql).fetchall()}

    def _change(self, row: tuple[Any, ...], text: str | None, embedding: str | None) -> Change:
        """Return a row as a change that gives a field or a key for each of its columns. An empty cell clears it."""
        record, id, title, url, value, metadata, variants, published, expires, absent, *cells = row
        fault, keys = partial(self._table.attribute_fault, record), len(self._keys)
        present = {name for name, lacking in zip(self._table.columns, absent, strict=True) if lacking == "0"}
        try:
            fields = {
                "title": title,
                "url": url,
                "published_at": moment(published),
                "expires_at": moment(expires),
                "text": text,
                "embedding": _embedding(embedding) if embedding else None,
                "value": _read("value", self._value, value),
                "metadata": _read("metadata", parse_json, metadata),
                "variants": _read("variants", parse_json, variants),
            }
            given = {name: one for name, one in fields.items() if name in present}
            if keys and isinstance(whole := fields["metadata"] or {}, dict):
                parts = ((name, cell) for name, cell in zip(self._keys, cells, strict=False) if name in present)
                given["metadata"] = whole | {self._keys[name]: _read(name, parse_json, cell) for name, cell in parts}
            emptied = {name: None for name in self._table.attributes if name in present}
            given["attributes"] = emptied | self._attributes.read(cells[keys:])
        except InvalidInput as error:
            raise fault(error) from None
        return Change(id, given, fault, self._whole)


def _metadata_keys(table: Table) -> dict[str, str]:
    """Return the key of `metadata` that each column such as `metadata.image` gives.

    A key keeps its letter case, except in a header such as `Metadata.Image`, whose capitals are only its style.
    """
    spelt = {name: column.name for name, column in table.columns.items()}
    spelt |= {attribute_name(ours): ours for ours in table.options.columns}
    return {
        name: (spelt[name].strip() if _KEYED in spelt[name] else name).removeprefix(_KEYED)
        for name in table.attributes
        if name.startswith(_KEYED)
    }


def _read(name: str, read: Reader, cell: str | None) -> Any:
    return None if cell is None else within(name, read, cell)


def _json_text(table: Table, name: str) -> str:
    """Return SQL for a column that holds JSON, whether the file has it as objects and lists or as text."""
    typed = name in table.columns and table.columns[name].json
    return f"({typed} ->> '$')" if typed else table.text(name)


def _embedding(cell: str) -> Any:
    try:
        return parse_json(cell)
    except InvalidInput:
        raise InvalidInput("is not a JSON list of finite numbers, such as [0.12, -0.5]", "embedding") from None
