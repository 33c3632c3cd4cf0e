"""Turns impressions into lines of DSJSON, laid out as Personalizer's were."""

from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Raw

from recommender.bandit.features.attributes import OFFERED_ID, Attributes, values_of
from recommender.bandit.features.counts import runs
from recommender.evaluation.eligibility import Imported, LoggedEligibility
from recommender.evaluation.off_policy import PIECE
from recommender.evaluation.scoring import COLUMNS, Rows
from recommender.files.dsjson import POSITION
from recommender.store.archive import parquet
from recommender.store.engine.database import Database
from recommender.store.log import batches, impression_log, rows

_POOL = 200_000  # inline articles, in the rows that are written together; a row counts as 4
_WRITTEN = ("impression_id", "article_id", "article_attributes", "visitor_attributes", "policy", "model_version")
_encode = msgspec.json.encode

Times = tuple[float, float, float]  # since, until and now


class Decisions:
    """Makes lines of DSJSON, and counts those that were written, sampled and left out."""

    def __init__(self, database: Database, times: Times, most: int) -> None:
        """Prepare for the impressions of a period. A line has at most `most` actions."""
        (since, until, now), self._database, self._most = times, database, most
        with database.read() as session:
            settled = batches.settled(session, now, until)
        pieces = settled[settled.minutes >= since // 60].pieces(PIECE)
        numbers = [np.zeros(0, int), *(rows.imported_versions(database, since, until, piece) for piece in pieces)]
        with database.read() as session:
            self._imported = Imported.of(session, np.unique(np.concatenate(numbers)).tolist())
        self._rng = np.random.default_rng(0)
        self.written, self.sampled, self.left_out = 0, 0, Counter[str]()

    def lines(self, table: pa.Table) -> Iterator[bytes]:
        """Yield a line for each impression in a table of `whole_log` that can be learnt from."""
        for reason, wanted in {
            "not to be learnt from": (pc.field("learn") == 1) & (pc.field("excluded") == 0),
            "without a propensity": pc.field("propensity").is_valid(),
            "still in their click window": pc.field("settled") == 1,
        }.items():
            before, table = len(table), table.filter(wanted)
            self.left_out[reason] += before - len(table)
        inline = table["eligible_count"].fill_null(0).to_numpy() * (table["article_version"].to_numpy() < 0)
        for run in runs(inline + 4, _POOL):
            yield from self._lines(table[run])

    def _lines(self, table: pa.Table) -> Iterator[bytes]:
        columns = {name: table[parquet.FIELDS.get(name, name)].fill_null(0).to_numpy() for name in COLUMNS}
        histories = np.array(table[parquet.CONTENT].to_pylist(), object)
        logged = Rows(**columns, packed_history=histories, outcomes=np.zeros((len(table), 0)))
        with self._database.read() as session:
            eligibility = LoggedEligibility(session, logged, self._imported)
        table, logged, pool = table.filter(eligibility.known), eligibility.rows, eligibility.pool
        self.left_out["changed by an erasure"] += len(eligibility.known) - len(table)
        self.written += len(table)
        action = cache(lambda column: _action(pool.ids[column], pool.attributes[column]))
        shown = cache(lambda name, attributes: _action(name, msgspec.json.decode(attributes)))
        context = cache(lambda attributes: Raw(_encode(_features(msgspec.json.decode(attributes or "{}")))))
        on_candidate_set = lru_cache(64)(eligibility.eligible)
        first_rows: dict[Any, int] = {}  # one row stands for all that are alike

        @lru_cache(64)
        def eligible(row: int) -> np.ndarray:
            columns = on_candidate_set(first_rows.setdefault(eligibility.candidate_set[row], row))
            withheld = eligibility.withheld(row)
            return columns[~np.isin(columns, withheld)] if withheld else columns

        times = pc.strftime(table["shown_at"], "%Y-%m-%dT%H:%M:%SZ").to_pylist()
        texts = (table[name].to_pylist() for name in _WRITTEN)
        numbers = (one.tolist() for one in (logged.position, logged.propensity, logged.reward, eligibility.is_uniform))
        situations = np.column_stack([eligibility.candidate_set, logged.eligible_set, logged.history]).tolist()
        for row, values in enumerate(zip(times, *texts, *numbers, strict=True)):
            time, name, article_id, attributes, visitor, policy, version, position, chance, reward, uniform = values
            others = np.zeros(0, int)
            if policy != impression_log.PINNED:
                others = eligible(first_rows.setdefault(tuple(situations[row]), row))
                others = others[others != eligibility.column[row]]
            count = len(others) + 1
            if count > self._most:
                others = np.sort(self._rng.choice(others, self._most - 1, replace=False, shuffle=False))
                self.sampled += 1
            # It keeps its place among the others, so that being first says nothing.
            index, multi = int(others.searchsorted(eligibility.column[row])), list(map(action, others.tolist()))
            multi.insert(index, shown(article_id, attributes))
            rest = (b"," + _encode((1 - chance) / max(len(others), 1))) * len(others)
            line = {
                "_label_cost": 0.0 - reward,
                "_label_probability": chance,
                "_label_Action": index + 1,
                "_labelIndex": index,
                "o": [{"v": reward, "EventId": name, "ActionTaken": False}] if reward else [],
                "Timestamp": time,
                "Version": "1",
                "EventId": name,
                "a": [index + 1, *range(1, index + 1), *range(index + 2, len(multi) + 1)],
                "c": {"FromUrl": context(visitor), POSITION: {"position": str(position)}, "_multi": multi},
                "p": Raw(b"[%b%b]" % (_encode(chance), rest)),
                "VWState": {"m": "N/A" if version is None else str(version)},
                "_position": position,
                "_eligible_count": count,
                "_is_uniform": uniform,
            }
            yield _encode(line) + b"\n"


def _action(article_id: str, attributes: Attributes) -> Raw:
    return Raw(_encode({"_tag": article_id, "i": {"constant": 1, "id": article_id}, "j": _features(attributes)}))


def _features(attributes: Attributes) -> list[dict[str, Any]]:
    """Return attributes as objects of features.

    Vowpal Wabbit takes no list of text, so a name comes again in another object for each further value.

    A name that begins with `_` could set a label there. A space before it keeps it a feature.
    """
    objects: list[dict[str, Any]] = []
    for name, value in attributes.items():
        for index, one in enumerate(() if name == OFFERED_ID else values_of(value)):
            if index == len(objects):
                objects.append({})
            objects[index][f" {name}" if name.startswith("_") else name] = one
    return objects
