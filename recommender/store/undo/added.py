"""Reads what one import added, from the database and the archive alike, with raw bulk SQL."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recommender.bandit.features.attributes import OFFERED_ID
from recommender.store.archive import archive_index, parquet
from recommender.store.archive.archive_index import ArchiveFile
from recommender.store.engine import steps
from recommender.store.engine.database import Database
from recommender.store.log.imports import Import
from recommender.store.readers.imported_clicks import READ_CLICKS

Click = tuple[str, str, float]  # a reader, an article, and when it was shown

_BATCHES_AT_ONCE = 25


@dataclass(frozen=True)
class Added:
    """Stands for an import's rows, which are known by the (n,) batches that they were written in."""

    database: Database
    listed: Import
    batches: np.ndarray

    @property
    def period(self) -> tuple[float, float]:
        """Return times before and after all of its rows."""
        return self.listed.first_shown.timestamp() - 1, self.listed.last_shown.timestamp() + 1

    def files(self) -> list[ArchiveFile]:
        """Return the files of the archive that may have some of it."""
        with self.database.read() as session:
            return archive_index.files(session, *self.period)

    def wrote(self, table: pa.Table, column: str) -> np.ndarray:
        """Tell for each row of an archive's table whether its `batch` or `outcome_batch` is one of the import's."""
        return np.isin(table[column].fill_null(0).to_numpy(), self.batches)

    def impressions(self) -> Iterator[list[tuple[str | None, float]]]:
        """Yield in chunks the reader and the time of each of its impressions."""
        for start in range(0, len(self.batches), _BATCHES_AT_ONCE):
            with self.database.read() as session:
                which, parameters = session.among("batch", self.batches[start : start + _BATCHES_AT_ONCE])
                rows = session.run(f"SELECT user_id, shown_at FROM impressions WHERE {which}", **parameters).all()
            yield list(map(tuple, rows))
        for file in self.files():
            for table in parquet.groups(file, ["batch", "user_id", "seconds"]):
                yield _rows(table.filter(self.wrote(table, "batch")), "user_id", "seconds")

    def clicks(self, own: bool) -> Iterator[list[Click]]:
        """Yield in chunks the clicks that count as reads: those that go with the import, or else all the others."""
        sql = f"""SELECT o.batch, i.batch, o.user_id, o.article_id, o.shown_at {READ_CLICKS}
            AND o.batch > :low AND o.batch <= :high"""
        batches = set(self.batches.tolist())
        for bounds in steps.ranges(self.database, "outcomes", "batch", 0):
            with self.database.read() as session:
                rows = session.run(sql, **bounds).all()
            yield [row[2:] for row in rows if batches.isdisjoint(row[:2]) != own]
        with self.database.read() as session:
            every = archive_index.files(session)
        clicked = ["user_id", "article_id", "seconds"]
        judged = ["batch", "outcome_batch", "clicked", "learn", "article_attributes"]
        for file in self.files() if own else every:
            for table in parquet.groups(file, clicked + judged):
                table = table.filter(
                    (pc.field("clicked") == 1) & (pc.field("learn") == 1) & pc.field("user_id").is_valid()
                )
                inline = pc.match_substring(table["article_attributes"], f'"{OFFERED_ID}"').fill_null(False).to_numpy()
                goes = self.wrote(table, "batch") | self.wrote(table, "outcome_batch")
                yield _rows(table.filter((goes == own) & ~inline), *clicked)


def _rows(table: pa.Table, *names: str) -> list[Any]:
    return list(zip(*(table[name].to_pylist() for name in names), strict=True))
