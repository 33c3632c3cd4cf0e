import csv
import gzip
from pathlib import Path

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recommender import InvalidInput
from recommender.files import writing
from recommender.files.options import FileOptions
from recommender.files.uplift import read_trial
from tests.helpers import articles, sqlite_only, traffic
from tests.uplift.trials import by_plan, trial

COMMAND = "train.csv --treatment arm --control 'no mail' --outcome spend --method tree"


def save(name, rows, **style):
    with open(name, "w", newline="") as file:
        csv.writer(file, **style).writerows(rows)


def load(name):
    with open(name, newline="") as file:
        return list(csv.reader(file))


@pytest.fixture
def rows():
    columns, treated, outcomes, _ = trial(900, lambda columns: 2 * by_plan(columns))
    arms = [("Mail", " MAIL ", "\uff2dail")[index % 3] if flag else "No Mail" for index, flag in enumerate(treated)]
    cells = zip(columns["age"], columns["plan"], arms, outcomes.round(2), strict=True)
    save("train.csv", rows := [["Age", "plan", "arm", "spend"], *map(list, cells)])
    return rows


@pytest.fixture
def run(rows, command_line):
    return lambda line, fails=False: command_line(f"uplift {line}", fails)


def test_new_rows_come_back_unchanged_with_their_uplift(run):
    new = [["", "PLAN", "note", "age"], ["007", " Gold ", 'a "b",\nc', "30.50"], ["8", "trial", "-3.5", ""]]
    save("new.csv", [*new, ["9", "never seen", "=1+1", "n/a"]])
    text = run(f"{COMMAND} --ignore note --score new.csv --output out.csv")
    written = load("out.csv")
    assert [row[:-1] for row in written] == [*new, ["9", "never seen", "'=1+1", "n/a"]]
    assert written[0][-1] == "uplift"
    assert [float(row[-1]) for row in written[1:3]] == pytest.approx([2, -2], abs=0.4)
    assert "The effect differs" in text
    assert "whose 'plan' the trial seldom or never had: 1." in text
    assert "'note' matches no column" in text
    assert {path.name for path in Path().iterdir()} == {"train.csv", "new.csv", "out.csv", "uplift.png"}


def test_formats_and_spellings_give_the_same_trial(rows):
    save("commas.csv", [[str(cell).replace(".", ",") for cell in row] for row in rows], delimiter=";")
    duckdb.execute("COPY (FROM 'train.csv') TO 'a.parquet'; COPY (FROM 'train.csv') TO 'a.jsonl.gz' (FORMAT json)")
    for name in ("commas.csv", "a.parquet", "a.jsonl.gz"):
        read = read_trial(Path(name), FileOptions(decimal=","), "ARM", "no mail", None, "spend")
        assert read.outcomes.tolist() == [row[3] for row in rows[1:]]
        assert read.columns["age"].tolist() == [row[0] for row in rows[1:]]
        assert read.treated.tolist() == [row[2] != "No Mail" for row in rows[1:]]


def test_a_third_arm_a_stray_cell_and_a_column_that_only_new_renames(run, rows):
    save("train.csv", [*rows, [1, "gold", "Phone", "unknown"], ["old", "gold", "Mail", 1]])
    assert "has 3 values ('No Mail'" in run(COMMAND, fails=True)
    duckdb.execute("COPY (SELECT 'gold' AS tier, 30 AS age) TO 'new.parquet'")
    found = run(f"{COMMAND} --treated mail --column plan=tier --score new.parquet --output out.parquet --json")
    assert (found["verdict"], found["treated"]["rows"] + found["control"]["rows"]) == ("varies", 901)
    assert "line 903, column 'Age': 'old' is not a number" in found["notes"][1]
    assert duckdb.execute("FROM 'out.parquet'").fetchall() == [("gold", 30, pytest.approx(2, abs=0.5))]


@pytest.mark.parametrize(
    ("row", "more", "message"),
    [
        ([1, "gold", "Mail", "lots"], "", "train.csv: line 902, column 'spend': 'lots' is not a number"),
        ([1, "gold", "Mail", ""], "", "line 902, column 'spend': is empty"),
        ([1, "gold", "", 1], "", "line 902, column 'arm': is empty"),
        ([], "--control none", "the control arm is empty: 'arm' is never 'none', only 'No Mail'"),
        ([], "--treated post", "the treated arm is empty"),
        ([1, "gold", "Post", 1], "--treated post --score new.csv --output o.csv", "Error: the treated arm has only 1"),
        ([], "--score new.csv", "go together"),
        ([], "--experiment spring", "either a file or --experiment"),
        ([], "--score new.csv --output o.csv", "new.csv: has no column 'plan'"),
        ([], "--ignore plan --score new.csv --output o.csv", "new.csv: line 2, column 'age': 'old' is not a number"),
        ([], "--score new.csv --output ./train.csv", "is one of the files being read"),
        ([], "--score new.csv --output o.xlsx", "must end in one of .csv"),
    ],
)
def test_a_fault_is_one_line(run, rows, row, more, message):
    save("train.csv", [*rows, row])
    save("new.csv", [["age"], ["old"]])
    [line] = run(f"{COMMAND} {more}", fails=True).splitlines()
    assert message in line
    assert not Path("o.csv").exists()


@sqlite_only
def test_an_experiment_shows_who_gains_from_an_arm(run, service, clock, url, sql, monkeypatch):
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    service.put_articles(articles(2))
    clock.advance(hours=1)
    service.put_articles([{"id": "latest"}])
    service.experiments.start("spring", ["uniform", "ucb1"], control=0.4)
    line = "--experiment spring --method tree --treated Uniform"
    assert "'uniform' has no reader" in run(line, fails=True)

    def rate(user, item):
        return 0.7 if (item.article_id == "latest") == (user["plan"] == "free") else 0.1

    users = [{"plan": plan, "visits": n or None, "tags": ["x", "y"][:n]} for plan in ("free", "gold") for n in range(3)]
    traffic(service, clock, rate, 3000, users)
    save("new.csv", [["plan", "visits"], ["Gold", 1], ["free", ""]])
    found = run(f"{line} --ignore 'ta*' --score new.csv --output out.csv --json")
    for role, arm in (("control", "control"), ("treated", "uniform")):
        [(rows, mean)] = sql("SELECT count(*), avg(clicked) FROM impression_log WHERE arm = :arm", arm=arm)
        assert (found[role]["rows"], found[role]["mean"]) == (rows, pytest.approx(mean))
    assert (found["verdict"], found["features"]) == ("varies", ["plan", "visits"])
    assert [float(row[-1]) for row in load("out.csv")[1:]] == pytest.approx([0.4, -0.4], abs=0.15)
    for words, message in {
        "--experiment spring": "has 3 arms ('control', 'uniform', 'ucb1')",
        "--experiment autumn": "'autumn'",
        f"{line} --control old": "has no arm 'old'",
        f"{line} --control uniform": "the same arm",
        f"{line} --outcome spend": "are for a file",
        "train.csv --outcome spend": "a file needs --treatment",
    }.items():
        assert message in run(words, fails=True)


@given(st.lists(st.text("=+-@\t\r\n ,\"'aA1.(", min_size=1, max_size=6), min_size=1, max_size=20))
def test_written_text_is_never_a_formula_and_loses_nothing(texts):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("CREATE TABLE texts AS SELECT unnest(?) AS text", [texts])
        assert writing.write(connection, "FROM texts", Path("out.csv"), names=texts[:1]) == len(texts)
    for [cell], text in zip(load("out.csv"), [texts[0], *texts], strict=True):
        assert cell in (text, f"'{text}")
        assert cell.strip()[:1] not in tuple("=+-@") or not set(cell.strip()[1:]) - set("1., '")


def test_a_failed_write_leaves_the_old_file():
    connection, path = duckdb.connect(), Path("out.csv.gz")
    writing.write(connection, "SELECT -3.5 AS a, '-1,5e3' AS b, '-1+1' AS c", path)
    with pytest.raises(duckdb.Error, match="broken"):
        writing.write(connection, "SELECT if(range < 9000, range, error('broken')) FROM range(9999)", path)
    with pytest.raises(InvalidInput, match="being read"):
        writing.write(connection, "SELECT 1", path, inputs=[path.absolute()])
    assert gzip.decompress(path.read_bytes()) == b'a,b,c\n-3.5,"-1,5e3",\'-1+1\n'
    assert list(Path().iterdir()) == [path]
