"""Reads the input of `recommender uplift`: a trial to learn from, in a file or in the log, and rows to score."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from recommender import limits
from recommender.bandit.features.attributes import Attributes, attribute_name, values_of
from recommender.errors import InvalidInput, quoted
from recommender.files import lists, writing
from recommender.files.formats import literal
from recommender.files.options import FileOptions
from recommender.files.table import Table, matches, open_table
from recommender.files.values import NO_NUMBER, decimal_mark, is_named_text, parse_json, spelt_as_number, stray_cell
from recommender.uplift.columns import OTHER, Category, Feature, Flags, Floats, label

SCORE = "uplift"
_WORDS = {"true": 1, "false": 0, "yes": 1, "no": 0}


@dataclass(frozen=True)
class TrialRows:
    """Holds a trial. Each of `columns`, `treated` and `outcomes` has shape (rows,)."""

    columns: dict[str, NDArray[Any]]
    treated: Flags
    outcomes: Floats
    arms: tuple[str, str]  # the names of the treated one and the control
    outcome: str
    notes: list[str]  # what the user might not expect of how it was read


def read_trial(
    path: Path, options: FileOptions, treatment: str, control: str, treated: str | None, outcome: str
) -> TrialRows:
    """Read a trial, in which every column but the treatment, the outcome and the ignored ones describes the rows."""
    treatment, outcome = attribute_name(treatment), attribute_name(outcome)
    if treatment == outcome:
        raise InvalidInput("--treatment and --outcome name the same column")
    with open_table(path, options, [treatment, outcome], [], shared=True) as table:
        table.refuse_unknown([*options.lists, *options.as_text])
        arms, spellings = _arms(table, treatment, control, treated)
        cell = f"coalesce({table.text(treatment)}, '')"
        is_treated, is_control = (f"{cell} IN ({', '.join(map(literal, arm))})" for arm in spellings)
        table.connection.execute(f"CREATE VIEW trial AS FROM cells WHERE {is_treated} OR {is_control}")
        amount = _numbers(table, outcome, "trial", "is not a number, true, false, yes or no", gaps=False)

        notes = _unused_globs(options.ignore, [column.name for column in table.header])
        notes += [f"Left out: {reason} ({count:,})." for reason, count in table.left_out.items()]
        others = f"SELECT {cell}, count(*) FROM cells WHERE NOT ({is_treated} OR {is_control}) GROUP BY 1"
        for value, count in table.connection.execute(f"{others} ORDER BY 2 DESC, 1 LIMIT 8").fetchall():
            notes.append(f"Rows left out, as {quoted(value)} is neither arm: {count:,}.")
        columns: dict[str, NDArray[Any]] = {}
        for name in table.attributes:
            named = is_named_text(table, name) or table.setting(options.lists, name)
            if not named and (number := _number_sql(table, name, "trial")):
                columns[name] = _fetch(table, number, "trial")
                continue
            columns[name] = _fetch_text(table, name, "trial")
            notes += lists.hint(table, name)
            if not named and (stray := stray_cell(table, name, "trial")):  # no error, since nothing is stored
                notes.append(f"{stray}, so the whole column was read as text.")
        flags = _fetch(table, is_treated, "trial") == 1
        return TrialRows(columns, flags, _fetch(table, amount, "trial"), arms, outcome, notes)


def experiment_trial(
    readers: tuple[Sequence[Attributes], NDArray[Any], Floats],
    arms: Sequence[str],
    control: str | None,
    treated: str | None,
    ignore: Sequence[str],
) -> TrialRows:
    """Make a trial with a row for each reader of `Experiments.readers`. The default control is the first arm."""
    profiles, assigned, clicks = readers
    control = _arm(arms[0] if control is None else control, arms)
    others = [arm for arm in arms if arm != control]
    if treated is None and len(others) > 1:
        raise InvalidInput(
            f"the experiment has {len(arms)} arms ({', '.join(map(quoted, arms))}); "
            f"name the one to compare with {quoted(control)} with --treated"
        )
    if (treated := _arm(others[0] if treated is None else treated, arms)) == control:
        raise InvalidInput("--treated and --control name the same arm")
    for arm in (treated, control):
        if not (assigned == arm).any():
            raise InvalidInput(f"the arm {quoted(arm)} has no reader with a settled impression yet")
    kept = np.flatnonzero(np.isin(assigned, [treated, control]))
    profiles = [profiles[one] for one in kept.tolist()]
    sent = Counter(name for profile in profiles for name in profile)
    names = [name for name, _ in sent.most_common() if not any(matches(name, glob) for glob in ignore)]
    notes = _unused_globs(ignore, sent)
    if len(names) > limits.ATTRIBUTES:
        notes.append(f"Of {len(names):,} attributes, only the {limits.ATTRIBUTES} commonest were used.")
    columns = {name: _column([one.get(name) for one in profiles]) for name in sorted(names[: limits.ATTRIBUTES])}
    return TrialRows(columns, assigned[kept] == treated, clicks[kept], (treated, control), "clicks", notes)


def _arm(name: str, arms: Sequence[str]) -> str:
    if not (found := [arm for arm in arms if arm == name] or [arm for arm in arms if label(arm) == label(name)]):
        raise InvalidInput(f"the experiment has no arm {quoted(name)}, only {', '.join(map(quoted, arms))}")
    return found[0]


def _column(values: list[Any]) -> NDArray[Any]:
    if all(value is None or isinstance(value, int | float) for value in values):
        return np.array(values, float)
    texts = ("" if value is None else ",".join(map(str, values_of(value))) for value in values)
    return np.array(list(texts), object)


class NewRows:
    """Holds the rows to score. Their columns are read as those of the trial were, whatever they look like here."""

    def __init__(self, table: Table, features: Sequence[Feature]) -> None:
        if any(column.name.strip().casefold() == SCORE for column in table.header):
            raise InvalidInput(f"already has a column {SCORE!r}; rename or remove it")
        self._table = table
        self.columns: dict[str, NDArray[Any]] = {}
        self.notes: list[str] = []
        for feature in features:
            name = feature.name
            if isinstance(feature, Category):
                self.columns[name] = _fetch_text(table, name, "cells")
                unknown = feature.codes(self.columns[name]) == OTHER
            else:
                number = _numbers(table, name, "cells", "is not a number, as this column is in the trial", gaps=True)
                self.columns[name] = _fetch(table, number, "cells")
                unknown = np.isnan(self.columns[name]) & (not feature.gaps)
            if count := unknown.sum():
                self.notes.append(f"Scored rows whose {quoted(name)} the trial seldom or never had: {count:,}.")

    def write(self, scores: Floats, path: Path, inputs: Sequence[Path]) -> int:
        """Write the rows as they came, with their `scores` of shape (rows,), and return how many there are."""
        table = self._table
        records = _fetch(table, "record", "cells").astype(np.int64)
        table.connection.register("scores", {"record": records, "score": scores})
        cells = ", ".join(f"{column.original} AS cell{index}" for index, column in enumerate(table.header))
        query = f"SELECT {cells}, score::FLOAT FROM cells JOIN scores USING (record) ORDER BY record"
        return writing.write(table.connection, query, path, [*(column.name for column in table.header), SCORE], inputs)


@contextmanager
def open_new(path: Path, options: FileOptions, features: Sequence[Feature]) -> Iterator[NewRows]:
    """Load a file of rows to score, which must have a column for each feature. `where` is for the trial alone."""
    options = msgspec.structs.replace(options, where={})
    with open_table(path, options, [feature.name for feature in features], [], verbatim=True, shared=True) as table:
        yield NewRows(table, features)


def _arms(table: Table, name: str, control: str, treated: str | None) -> tuple[tuple[str, str], list[list[str]]]:
    """Return the names of the treated arm and the control, and the ways in which the file spells each."""
    spellings: dict[str, list[str]] = {}
    sql = f"SELECT coalesce({table.text(name)}, '') AS cell FROM cells GROUP BY cell ORDER BY count(*) DESC, cell"
    for (cell,) in table.connection.execute(sql).fetchall():
        spellings.setdefault(label(cell), []).append(cell)
    if not spellings:
        raise InvalidInput("has no rows")
    values = ", ".join(quoted(cells[0]) for cells in list(spellings.values())[:8]) + ", ..." * (len(spellings) > 8)
    for arm, value in (("control", control), ("treated", treated)):
        if value is not None and label(value) not in spellings:
            raise InvalidInput(f"the {arm} arm is empty: {quoted(name)} is never {quoted(value)}, only {values}")
    others = [key for key in spellings if key != label(control)]
    if treated is None:
        if "" in others:
            table.refuse("cells", [(name, f"{table.text(name)} IS NULL", "")])
        if not others:
            raise InvalidInput(f"the treated arm is empty: {quoted(name)} is {values} in every row")
        if len(others) > 1:
            raise InvalidInput(
                f"{quoted(name)} has {len(spellings):,} values ({values}); "
                "name the one to compare with the control with --treated"
            )
    elif label(treated) == label(control):
        raise InvalidInput("--treated and --control name the same value")
    first, second = spellings[others[0] if treated is None else label(treated)], spellings[label(control)]
    return (first[0], second[0]), [first, second]


def _number_sql(table: Table, name: str, view: str, words: Sequence[str] = ("true", "false")) -> str | None:
    """Return SQL for a column whose cells are all numbers, among the words, or missing. Otherwise return None.

    It leaves the view `spelt`, of the records whose cell has to be parsed.
    """
    cell, typed = table.text(name), table.columns[name].json
    number = f"CASE lower({cell}) {' '.join(f'WHEN {word!r} THEN {_WORDS[word]}' for word in words)} END"
    # Numbers that a format stores as such have one spelling, whatever --decimal says.
    stored = f"CASE WHEN {typed} NOT LIKE '\"%' THEN TRY_CAST({cell} AS DOUBLE) END" if typed else "NULL"
    plain = f"coalesce({number}, {stored})"
    table.connection.execute(f"""
        CREATE OR REPLACE VIEW spelt AS FROM {view}
        WHERE {plain} IS NULL AND NOT regexp_full_match({cell}, '{NO_NUMBER}|(?i)[-+]?inf(inity)?')""")
    if not table.one("SELECT EXISTS (FROM spelt)")[0]:
        return plain
    if not (decimal := decimal_mark(table, name, "spelt")):
        return None
    digits = rf"replace(regexp_replace({cell}, '[^\d{decimal}eE+-]', '', 'g'), ',', '.')"
    return f"coalesce({plain}, CASE WHEN {spelt_as_number(cell, decimal)} THEN TRY_CAST({digits} AS DOUBLE) END)"


def _numbers(table: Table, name: str, view: str, reason: str, gaps: bool) -> str:
    """Return SQL for a column that must be numeric, and without `gaps` complete."""
    if not (number := _number_sql(table, name, view, list(_WORDS))):
        table.refuse("spelt", [(name, _not_a_number(table, name), reason)])
        raise InvalidInput(f"the column {quoted(name)} is not numeric")
    if not gaps:
        table.refuse(view, [(name, f"NOT coalesce(isfinite({number}), false)", reason)])
    return number


def _not_a_number(table: Table, name: str) -> str:
    """Return SQL for the cells of the view `spelt` that do not fit the decimal mark that most do."""
    fits = [spelt_as_number(table.text(name), decimal) for decimal in ".,"]
    point, comma = table.one(f"SELECT {', '.join(f'count(*) FILTER ({one})' for one in fits)} FROM spelt")
    return f"NOT {fits[comma > point]}"


def _unused_globs(globs: Sequence[str], names: Collection[str]) -> list[str]:
    """Return a note for each --ignore that matches nothing.

    A mistyped one would let a column that gives the outcome away into the model.
    """
    unused = [glob for glob in globs if not any(matches(name, glob) for name in names)]
    return [f"--ignore {quoted(glob)} matches no column of the trial." for glob in unused]


def _fetch(table: Table, sql: str, view: str) -> Floats:
    query = f"SELECT coalesce(({sql})::DOUBLE, 'NaN') AS cell FROM {view} ORDER BY record"
    return np.asarray(table.connection.execute(query).fetchnumpy()["cell"])


def _fetch_text(table: Table, name: str, view: str) -> NDArray[np.object_]:
    """Return a column as text. Equal cells share one string, which keeps a long column small.

    A list is one value, as it is for an experiment: its items in order, joined with commas.
    """
    query = f"SELECT coalesce({table.text(name)}, '') AS cell FROM {view} ORDER BY record"
    cells = table.connection.execute(query).fetchnumpy()["cell"]
    separator = lists.separator(table, name)
    if typed := table.columns[name].json:
        listed = f"SELECT DISTINCT {table.text(name)}, {typed} FROM {view} WHERE prefix({typed}, '[')"
        shared = {cell: _joined(parse_json(one)) for cell, one in table.connection.execute(listed).fetchall()}
    else:
        shared = {}
    for cell in set(cells) - shared.keys():
        shared[cell] = _joined(lists.values(cell, separator)) if separator and cell else cell
    return np.array([shared[cell] for cell in cells], object)


def _joined(value: Any) -> str:
    return ",".join(sorted(set(map(label, value)) - {""})) if isinstance(value, list) else value
