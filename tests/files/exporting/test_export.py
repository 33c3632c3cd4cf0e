import csv
import gzip
import json
from collections import Counter
from datetime import timedelta
from pathlib import Path

import duckdb
import pytest
import vowpalwabbit
from click.testing import CliRunner

from recommender import InvalidInput, Recommender
from recommender.cli import recommender
from tests.helpers import Sql, articles, as_json, as_time, sqlite_only, traffic

AWKWARD = ["=1+1", "'=1+1", "''@x", "-3", "'-3", "+a", "\t=x", " padded ", "NULL", "NA", "17.0", "1.5e+10", 'a,"b"\nc']


def logged(sql):
    rows = sql("""
        SELECT impression_id, request_id, user_id, article_id, category, position, propensity, policy, model_version,
            clicked, reward, predicted_ctr, is_uniform, eligible_count, learn - excluded, shown_at, clicked_at,
            attributes FROM impression_log ORDER BY impression_id""")
    return [(*row[:-3], as_time(row[-3]), row[-2] and as_time(row[-2]), as_json(row[-1])) for row in rows]


def lines(name):
    with (gzip.open if name.endswith(".gz") else open)(name, "rt") as file:
        return list(map(json.loads, file))


def tags(line):
    return [action["_tag"] for action in line["c"]["_multi"]]


def chosen(line):
    return tags(line)[line["_labelIndex"]]


@pytest.mark.parametrize("archived", [False, True])
def test_an_import_counts_the_outcomes_that_differ_and_keeps_the_logs(service, clock, archived):
    service.put_articles([{"id": name} for name in "abcd"])
    for item, reward in zip(service.recommend("u", count=4).items, (0.375, 0.625, 1), strict=False):
        service.reward(item.impression_id, reward)
    clock.advance(days=10)
    if archived:
        assert service.archive.move("archive").files == 1
    service.exports.write("before.csv")
    assert service.import_log("before.csv").left_out == {}

    before = Path("before.csv").read_text()
    Path("changed.csv").write_text(before.replace(",0.375,", ",0.875,"))
    assert service.import_log("changed.csv").left_out == {"outcomes that differ from those already in the log": 1}
    service.exports.write("after.csv")
    assert Path("after.csv").read_text() == before


def test_an_export_imports_to_the_same_log_and_holds_no_formula(service, sql, clock):
    service.put_articles([{"id": name, "attributes": {"category": name, "tags": ["x", "y"]}} for name in AWKWARD])
    for name in AWKWARD:
        answer = service.recommend(name, {"region": name, "age": 30, "score": 0.1}, len(AWKWARD), request_id=name)
        clock.advance(seconds=1.25)
        service.click(answer.items[0].impression_id)
        service.reward(answer.items[1].impression_id, 0.25)
    service.put_articles([{"id": "-3", "attributes": {"category": "changed"}}])
    service.recommend("robot", learn=False, candidates=["-3"])
    service.recommend("unseen", defer=True)
    [item] = service.recommend("own", articles=[{"id": "brought", "attributes": {"size": 2}}]).items
    service.reward(item.impression_id, -0.25)
    service.exclude_from_learning("NULL")
    before = logged(sql)

    for name in ("log.csv.gz", "log.parquet"):
        done = service.exports.write(name)
        assert done.impressions == done.unsettled == len(before) == len(AWKWARD) ** 2 + 2
        with Recommender(url := f"sqlite:///{name}.db", clock=clock) as other, Sql(url) as theirs:
            assert other.import_log(name).clicks == 2 * len(AWKWARD)
            assert logged(theirs) == before
            assert other.refit().impressions == len(before) - len(AWKWARD) - 1
        assert service.import_log(name).impressions == 0
    assert logged(sql) == before
    with gzip.open("log.csv.gz", "rt", newline="") as file:
        risky = {cell for row in csv.reader(file) for cell in row if cell.lstrip()[:1] in tuple("=+-@")}
    assert risky == {"-3", "-0.25"}


def test_a_period_spans_the_archive_and_the_database(service, sql, clock):
    service.put_articles(articles(3))
    start = clock()
    for _ in range(3):
        traffic(service, clock, lambda *_: 0.3, 20)
        clock.advance(days=20)
    clock.advance(days=-19)
    for name in ("before.csv", "before.dsjson"):
        assert service.exports.write(name).impressions == 60
    assert service.archive.move("archive").impressions == 40
    for suffix in ("csv", "dsjson"):
        service.exports.write(f"after.{suffix}")
        assert Path(f"after.{suffix}").read_text() == Path(f"before.{suffix}").read_text()
        assert service.import_log(f"after.{suffix}").impressions == 0
    assert service.exports.write("some.parquet", since=start + timedelta(microseconds=1)).impressions == 40
    assert (
        service.exports.write("some.parquet", since=start, until=start + timedelta(days=20, minutes=11)).impressions
        == 20
    )
    assert duckdb.execute("SELECT DISTINCT epoch(shown_at) FROM 'some.parquet'").fetchall() == [(start.timestamp(),)]
    with pytest.raises(InvalidInput, match="archive's files"):
        service.exports.write(service.archive.files()[0].url)


@sqlite_only
def test_vowpal_wabbit_learns_each_contexts_article(service, clock):
    service.put_articles([{**one, "attributes": {"tags": ["x", one["id"]], "words": 300}} for one in articles(4)])
    best = {"phone": "a1", "desk": "a2"}
    users = [{"device": device, "likes": ["a b", "c|d"], "_label_cost": 5} for device in best]
    traffic(
        service, clock, lambda user, item: 0.6 if best[user["device"]] == item.article_id else 0.1, 1500, users, count=2
    )
    service.exports.write("log.dsjson")
    vowpalwabbit.Workspace("--cb_explore_adf --dsjson -q :: -d log.dsjson -f model --quiet").finish()
    model = vowpalwabbit.Workspace("--dsjson -i model -t --quiet")
    for device, wanted in best.items():
        line = next(one for one in lines("log.dsjson") if one["c"]["FromUrl"][0]["device"] == device)
        chances = model.predict(model.parse(json.dumps(line)))
        assert tags(line)[chances.index(max(chances))] == wanted


def test_a_line_holds_what_its_request_could_have_had(service, sql, clock):
    service.put_articles(articles(6))
    traffic(service, clock, lambda user, item: 0.5 * (item.article_id == "a0"), 50)
    service.refresh()
    start, wanted = clock(), {}

    def ask(eligible, **request):
        for item in service.recommend("u", **request).items:
            wanted[item.impression_id] = (item.article_id, item.propensity, eligible[item.position - 1].split())

    ask(["a1 a3"], where={"category": "sports"}, exclude=["a5"])
    service.retire_articles(["a2"])
    service.editorial.block("a3", who="me")
    ask(["x y"], articles=[{"id": "y"}, {"id": "x"}])
    service.editorial.pin("a4", clock() + timedelta(days=1), who="me")
    ask(["a4", "a0 a1 a5"], count=2)
    service.recommend("robot", learn=False)
    Path("old.csv").write_text(f"shown_at,article_id,clicked,propensity\n{start},a0,0,\n{start},old,1,0.5")
    service.import_log("old.csv")
    wanted[sql.one("SELECT impression_id FROM impression_log WHERE article_id = 'old'")] = ("old", 0.5, ["a0", "old"])
    clock.advance(minutes=11)
    service.recommend("late")

    done = service.exports.write("log.dsjson.gz", since=start)
    assert done.left_out == {"not to be learnt from": 1, "without a propensity": 1, "still in their click window": 1}
    found = lines("log.dsjson.gz")
    assert {one["EventId"]: (chosen(one), one["_label_probability"], tags(one)) for one in found} == wanted
    for one in found:
        assert (one["a"][0], one["p"][0]) == (one["_label_Action"], one["_label_probability"])
        assert (sorted(one["a"]), sum(one["p"])) == (list(range(1, len(tags(one)) + 1)), pytest.approx(1))


@sqlite_only
def test_a_long_list_is_a_sample_that_no_evaluation_trusts(service, clock):
    service.put_articles(articles(10))
    shown = {item.impression_id: item for _, item in traffic(service, clock, lambda *_: 0.2, 600)}
    assert service.exports.write("log.dsjson", actions=3).sampled == 600
    for one in (found := lines("log.dsjson")):
        item = shown[one["EventId"]]
        assert (chosen(one), one["_label_probability"]) == (item.article_id, item.propensity)
        assert (len(set(tags(one))), one["_eligible_count"]) == (3, 10)
    assert list(Counter(tag for one in found for tag in tags(one)).values()) == pytest.approx([180] * 10, abs=45)
    with Recommender("sqlite://", clock=clock) as other:
        other.import_log("log.dsjson")
        assert other.evaluate("uniform").without_propensity == 600


@sqlite_only
def test_no_export_replaces_the_database_or_leaves_half_a_file(service, sql, clock, url):
    def run(*words):
        return CliRunner().invoke(recommender, ["log", "export", *words], env={"RECOMMENDER_DATABASE_URL": url})

    assert json.loads(run("empty.csv", "--json").stdout)["impressions"] == service.import_log("empty.csv").rows == 0
    service.put_articles(articles(2))
    traffic(service, clock, lambda *_: 0.5, 5)
    Path("link.csv").symlink_to("test.db")
    for words, message in {
        "test.db --format csv": "is the database",
        "test.db-wal --format csv": "is the database",
        "link.csv": "is the database",
        "log.xlsx": "name its --format",
        "log.parquet.gz": "compressed already",
        "missing/log.csv": "folder that can be written to",
        "log.csv --since 2026-02-01 --until 2026-01-01": "later than since",
    }.items():
        assert message in str(run(*words.split()).exception)
    assert "Wrote 5 impressions" in run("log.txt", "--format", "CSV").stdout
    files, text = set(Path().iterdir()), Path("log.txt").read_text()
    with pytest.raises(ZeroDivisionError):
        service.exports.write("log.txt", "dsjson", progress=lambda *_: 1 / 0)
    assert (set(Path().iterdir()), Path("log.txt").read_text(), sql.count("impression_log")) == (files, text, 5)


@sqlite_only
@pytest.mark.parametrize(
    ("column", "value"), [("reward", "-1"), ("reward", "1"), ("learn", "perhaps"), ("article_attributes", "[1]")]
)
def test_an_edited_export_is_checked(service, clock, column, value):
    service.put_articles(articles(1))
    traffic(service, clock, lambda *_: 0, 2)
    service.exports.write("log.csv")
    header, first, second = csv.reader(Path("log.csv").read_text().splitlines())
    second[header.index(column)] = value
    with open("log.csv", "w", newline="") as file:
        csv.writer(file).writerows([header, first, second])
    with pytest.raises(InvalidInput, match=f"line 3, column '{column}'"):
        service.import_log("log.csv")
