"""Reads impressions from the archive's files, as `rows` and an import read them from the database."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recommender.runtime.clock import MINUTE
from recommender.store.archive import archive_index, parquet
from recommender.store.archive.archive_index import ArchiveFile
from recommender.store.engine.database import Session
from recommender.store.log import named_outcomes
from recommender.store.log.batches import Batches
from recommender.store.log.impression_log import IMPORTED
from recommender.store.log.rules import Rule, covered


class Place(NamedTuple):
    """Names a file, and the batches to take from it. Those that were listed before they moved have their old ids."""

    file: ArchiveFile
    batches: Batches


def places(session: Session, batches: Batches) -> list[Place]:
    """Return the files that hold these batches."""
    listed, moved = batches[batches.files > 0], batches[batches.files == 0]
    files = archive_index.by_id(session, np.unique(listed.files).tolist())
    others = archive_index.files(session, int(moved.seconds.min()), int(moved.seconds.max())) if moved else []
    return [Place(file, listed[listed.files == file.id]) for file in files] + [Place(file, moved) for file in others]


def columns(
    place: Place, names: Sequence[str], of_outcomes: bool, rules: Sequence[Rule] = (), every: bool = True
) -> dict[str, np.ndarray]:
    """Return columns of a place's impressions, each of shape (n,). `batch` is an id, and what is missing is 0.

    With `every`, those that are not learnt from come too.
    """
    batches, listed = place.batches, bool(place.batches.files[0])
    outcomes = {name: outcome for name in names if (outcome := named_outcomes.name_in(name))}
    stored = {name: parquet.FIELDS.get(name, name) for name in names if name not in ("batch", "excluded", *outcomes)}
    keys = (["minute", "arm_id"] if listed else ["batch"]) + ["outcome_batch"] * of_outcomes
    read = [*stored.values(), *keys, *_judged_by(rules), *[parquet.OUTCOMES] * bool(outcomes)]
    table = parquet.read(place.file, read, np.unique(batches.minutes))
    if of_outcomes:
        table = table.filter(pc.is_valid(table["outcome_batch"]))
    if listed:
        ours, theirs = batches.arms << 32 | batches.minutes, _array(table, "arm_id") << 32 | _array(table, "minute")
    else:
        ours, theirs = batches.ids, _array(table, keys[-1])
    order = np.argsort(ours)
    index = order[np.searchsorted(ours[order], theirs).clip(max=len(ours) - 1)]
    left_out = excluded(table, rules)
    wanted = (ours[index] == theirs) & (every | (_array(table, "learn") == 1) & ~left_out)
    arrays = {name: _array(table, column)[wanted] for name, column in stored.items()}
    if outcomes:
        arrays |= zip(outcomes, _outcome_values(table[parquet.OUTCOMES].filter(wanted), outcomes.values()), strict=True)
    if "excluded" in names:
        arrays["excluded"] = left_out[wanted].astype(np.int64)
    if "named" in arrays:
        arrays["named"] = arrays["named"].clip(0)  # an erased reader has no name
    return arrays | ({"batch": batches.ids[index[wanted]]} if "batch" in names else {})


def histories(place: Place) -> dict[int, bytes]:
    """Return the packed histories that a place's impressions point at, by their ids."""
    ids = columns(place, ["history"], False)["history"]
    if not ids.any():
        return {}
    table = parquet.read(place.file, ["history", parquet.CONTENT], np.unique(place.batches.minutes)).drop_null()
    table = table.filter(np.isin(_array(table, "history"), ids))
    return dict(zip(table["history"].to_pylist(), table[parquet.CONTENT].to_pylist(), strict=True))


def timed_clicks(files: Sequence[ArchiveFile], most: int, rules: Sequence[Rule]) -> list[tuple[str, float, float]]:
    """Return the placement, the delay and the time shown of each click among the latest `most` outcomes."""
    clicks: list[tuple[str, float, float]] = []
    for file in reversed(files):
        if most <= 0:
            break
        table = parquet.read(file, ["outcome_batch", "placement", "clicked_at", "seconds", *_judged_by(rules)])
        table = table.filter(pc.is_valid(table["outcome_batch"])).sort_by([("outcome_batch", "descending")])[:most]
        most -= len(table)
        learnt = (_array(table, "learn") == 1) & ~excluded(table, rules)
        table = table.filter(pc.and_(pc.is_valid(table["clicked_at"]), learnt))
        shown_at, clicked_at = _array(table, "seconds"), table["clicked_at"].cast(pa.int64()).to_numpy() / 1e6
        placements = table["placement"].fill_null("").to_pylist()
        clicks += zip(placements, (clicked_at - shown_at).tolist(), shown_at.tolist(), strict=True)
    return clicks


def outcomes_by_id(file: ArchiveFile) -> Callable[[str, str], dict[str, float | None]]:
    """Return a function that gives the file's impressions from one id to another, each with its reward, if any."""
    table = parquet.read(file, ["impression_id", "outcome_batch", "reward"])
    ids = np.array(table["impression_id"].to_pylist(), "S")
    order = np.argsort(ids)
    ids, reported, rewards = ids[order], _array(table, "outcome_batch")[order] > 0, _array(table, "reward")[order]

    def between(first: str, last: str) -> dict[str, float | None]:
        some = slice(ids.searchsorted(first.encode()), ids.searchsorted(last.encode(), "right"))
        outcomes = np.where(reported[some], rewards[some].astype(object), np.array(None))
        return dict(zip(ids[some].astype(str).tolist(), outcomes.tolist(), strict=True))

    return between


def article_version(files: Sequence[ArchiveFile], impression_id: str) -> int | None:
    """Return the article version of an impression that we served, if one of the files has it."""
    minute = np.array([(archive_index.issued_at(impression_id) or 0) // MINUTE])
    for file in files:
        table = parquet.read(file, ["impression_id", "policy", "article_version"], minute)
        for row in table.filter(pc.equal(table["impression_id"], impression_id)).to_pylist():
            return None if row["policy"] == IMPORTED else row["article_version"]
    return None


def excluded(table: pa.Table, rules: Sequence[Rule]) -> np.ndarray:
    """Tell for each row whether a rule covers it, or did when its reader was erased."""

    def has(name: str, value: str) -> np.ndarray:
        return pc.equal(table[name].fill_null(""), value).to_numpy()

    found = _array(table, parquet.WEIGHT) == 0
    if rules:
        found |= covered(rules, _array(table, "seconds"), _array(table, "reader") * (_array(table, "named") == 1), has)
    return found


def _judged_by(rules: Sequence[Rule]) -> list[str]:
    segments = {name for one in rules for name in one.segment}
    return ["learn", parquet.WEIGHT, *(["seconds", "reader", "named"] if rules else []), *segments]


def _outcome_values(texts: pa.ChunkedArray, names: Iterable[str]) -> list[np.ndarray]:
    """Return for each name its (rows,) values in a column of JSON objects, with 0 where a row lacks it."""
    encoded = texts.fill_null("{}").combine_chunks().dictionary_encode()
    distinct, index = list(map(msgspec.json.decode, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()
    return [np.array([one.get(name, 0) for one in distinct], float)[index] for name in names]


def _array(table: pa.Table, name: str) -> np.ndarray:
    values = (table[name].fill_null(int(name == parquet.WEIGHT)) if table[name].null_count else table[name]).to_numpy()
    return values.astype(np.int64, copy=False) if values.dtype.kind == "i" else values
