import gzip
import json
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pytest

from recommender import InvalidInput, NotFound
from recommender.files import log_import
from recommender.store import article_changes
from tests.helpers import articles, as_json, as_time, sqlite_only

LOG = """shown_at,article_id,clicked,user_id,position,propensity,gender,age,town,income
2026-01-14 09:30:00,a1,1,007,1,0.25,female,34,Zürich,1250.5
2026-01-02 23:59:00,a2,0,u2,2,0.5,male,61,"north, east",2.25
2026-01-02 23:59:00,a2,0,u2,2,0.5,male,61,"north, east",2.25
"""
NORTH = (
    datetime(2026, 1, 2, 23, 59, tzinfo=UTC),
    "a2",
    0,
    "u2",
    2,
    0.5,
    {"gender": "male", "age_band": "61-70", "town": "north, east", "income": 2.25},
)
SWISS = (
    datetime(2026, 1, 14, 9, 30, tzinfo=UTC),
    "a1",
    1,
    "007",
    1,
    0.25,
    {"gender": "female", "age_band": "31-40", "town": "zürich", "income": 1250.5},
)
HEADER, ROWS = LOG.split("\n", 1)


def save(content, name="file.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def logged(sql):
    rows = sql(
        "SELECT shown_at, article_id, clicked, user_id, position, propensity, visitor_attributes"
        " FROM impression_log ORDER BY 1"
    )
    return [(as_time(row[0]), *row[1:-1], as_json(row[-1])) for row in rows]


def stored(sql):
    return [
        sql.count(table) for table in ("impressions", "outcomes", "batches", "article_versions", "catalogue_changes")
    ]


def dated(first, second):
    return LOG.replace("2026-01-14 09:30:00", first).replace("2026-01-02 23:59:00", second)


SEMICOLONS = LOG.replace(", ", "|").replace(",", ";").replace("|", ", ")
SPELLINGS = {
    "semicolons and decimal commas": SEMICOLONS.replace("1250.5", "1 250.5").replace(".", ","),
    "tabs": SEMICOLONS.replace(";", "\t"),
    "byte-order mark and CRLF": "\ufeff" + LOG.replace("\n", "\r\n"),
    "title and blank rows": f'Clicks, by "hour\n\n{HEADER}\n\n{ROWS}  \n,,,,,,,,,\n',
    "words in the header": f"{HEADER.replace('_', ' ').title()}\n{ROWS.replace('female', ' FEMALE ')}",
    "an index and trailing separators": "".join(f"{n or ''},{line},\n" for n, line in enumerate(LOG.splitlines())),
    "two files joined": LOG.replace("1250.5\n", f"1250.5\n{HEADER}\n"),
    "booleans and floats": LOG.replace("a1,1,007,1,", "a1,TRUE,007,1.0,").replace("a2,0", "a2,no"),
    "thousands": LOG.replace("1250.5", '"1,250.5"'),
    "offsets": dated("2026-01-14T10:30:00+01:00", "2026-01-02T23:59Z"),
    "day first": dated("14/01/2026 09:30", "02/01/2026 23:59"),
    "month first": dated("1/14/26 9:30 AM", "1/2/26 11:59:00 PM"),
    "dots": dated("14.01.2026 09:30:00", "02.01.2026 23:59:00"),
    "month names": dated('"Wed, 14 Jan 2026 10:30:00 +0100"', '"January 2, 2026 23:59 GMT"'),
    "compact": dated("1/14/2026 9:30AM", "1/2/2026 11:59PM"),
    "basic ISO": dated("20260114T093000Z", '"2026-01-02 23:59:00,000"'),
    "outcome columns": "".join(f"{line},{'x' if n else 'clicked_at'}\n" for n, line in enumerate(LOG.splitlines())),
    "epochs": dated("1768383000", "1767398340000"),
    "spreadsheet days": dated("46036.395833333", "46024.999305556"),
}


@sqlite_only
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_log_as_people_save_it(service, sql, spelling):
    service.import_log(save(SPELLINGS[spelling]))
    assert logged(sql) == [NORTH, NORTH, SWISS]
    assert service.import_log(save(LOG)).impressions == 0


@pytest.mark.parametrize(
    "name", ["log [1].CSV", "log.jsonl", "log.parquet", "log.csv.gz", "log.jsonl.gz", "log.parquet.gz"]
)
def test_each_format(service, sql, name):
    kind = name.lower().split(".")[1].replace("jsonl", "json")
    duckdb.connect().execute(f"COPY (FROM '{save(LOG)}') TO 'converted' (FORMAT {kind})")
    content = Path("converted").read_bytes()
    service.import_log(save(gzip.compress(content) if name.endswith("gz") else content, name))
    assert logged(sql) == [NORTH, NORTH, SWISS]


@sqlite_only
def test_options_say_what_a_file_cannot(service, sql):
    text = dated("01/14/2026 10:30", "01/03/2026 00:59").replace("article_id", "item").replace("gender", "sex")
    text = "".join(f"{line},{'article_id,x_1' if not n else 'z,z'}\n" for n, line in enumerate(text.splitlines()))
    options = {
        "encoding": "utf-16",
        "timezone": "Europe/Paris",
        "ignore": ["X_*"],
        "columns": {"article_id": "Item", "gender": "sex"},
    }
    service.import_log(save(text.encode("utf-16")), **options)
    assert logged(sql) == [NORTH, NORTH, SWISS]
    service.import_log(save('shown_at,article_id,clicked,n\n01/02/2026,a,0,"1,234"'), date_order="dmy", decimal=",")
    assert logged(sql)[-1][::6] == (datetime(2026, 2, 1, tzinfo=UTC), {"n": 1.234})


def test_importing_again_adds_only_what_is_new(service, sql):
    first = service.import_log(save(LOG))
    assert (first.impressions, first.clicks, first.unknown_articles) == (3, 1, 2)
    before = stored(sql)
    assert (
        service.import_log("file.csv").impressions == service.import_log("file.csv", ignore=["town"]).impressions == 0
    )
    assert stored(sql) == before
    assert service.import_log(save(LOG + ROWS.splitlines()[-1])).impressions == 1
    assert service.predict() == {}
    with pytest.raises(NotFound):
        service.click(sql.one("SELECT impression_id FROM impression_log"))


@sqlite_only
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            f'title\n{LOG}\n2026-01-01,a,0,u,1,1,f,3,"two\nlines",1\n2026-01-01,a,2,u,1,1,f,3,x,1',
            "line 9, column 'clicked': '2' is not",
        ),
        (LOG.replace("a1,1,", "a1,,"), "line 2, column 'clicked': is empty"),
        (LOG.replace(",a1,", ",,"), "line 2, column 'article_id': is empty"),
        (LOG.replace(",61,", ",-61,"), "line 3, column 'age': -61 is not"),
        (LOG.replace("0.25", "0"), "line 2, column 'propensity'"),
        (LOG.replace("0.25", "high"), "line 2, column 'propensity'"),
        (LOG.replace("u2,2", "u2,0"), "line 3, column 'position'"),
        (LOG.replace("007", "0\x007"), "line 2, column 'user_id'"),
        (LOG.replace("Zür", "Z\0r"), "line 2, column 'town'"),
        (dated("2026-02-30", "2026-01-01"), "line 2, column 'shown_at': '2026-02-30' is not a time"),
        (dated("2026-01-01 09:30:00 BST", "2026-01-01"), "line 2, column 'shown_at'"),
        (LOG.replace("007", "1.23457E+17"), "line 2, column 'user_id': .* rounded"),
        (dated("2026-01-01", "2062-01-01"), "line 3, column 'shown_at': .* future"),
        (dated("01/01/2026", "01/02/2026"), "line 3, column 'shown_at': .* --date-order"),
        (dated("14/01/2026", "01/14/2026"), "line 3, column 'shown_at'"),
        (LOG.replace("2.25", '"2,250"').replace("1250.5", "7"), "line 3, column 'income': .* --decimal"),
        (LOG.replace(",1250.5", ""), "line 2, column 'income': the row has 9 fields"),
        (LOG.replace("1250.5", "1250,5"), "line 2: the row has 11 fields"),
        (LOG.replace("1250.5", "1" + ",1" * 30), "line 2: the row has 40 fields"),
        (LOG + '2026-01-01,a,0,u,1,1,f,3,x,"1\n2026-01-01,a,0,u,1,1,f,3,x,1\n', "line 5: a quote"),
        (LOG.replace("clicked", "click"), "no column 'clicked'.*'click'.*--column"),
        (LOG.replace("town", "Gender"), "'gender' and 'Gender'"),
        (LOG.encode("cp1252"), "--encoding"),
        ("", "is empty"),
    ],
)
def test_a_bad_log_is_traced_and_leaves_nothing(service, sql, content, message):
    with pytest.raises(InvalidInput, match=f"^file.csv: .*{message}"):
        service.import_log(save(content))
    assert not any([*stored(sql), sql.count("profiles")])


@sqlite_only
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"id": "a"}\n\n{"id": "b"', "line 3: is not a JSON object"),
        ("a.jsonl", '{"id": "a"}\n\n{"id": "b", "n": {"x": 1}}', "line 3, column 'n'"),
        ("a.csv", "id,title\na,x\nb,y\na,z", "line 4, column 'id': 'a' is also"),
        ("a.csv", "id,published_at\na,\nb,soon", "line 3, column 'published_at'"),
        ("a.csv", "id,value\na,1\nb,high", "line 3, column 'value'"),
        ("a.csv", "id,value\na,1\nb,2\nc,-1", "line 4, column 'value'"),
        ("a.csv", "id,value\na,1\nb,#DIV/0!", "line 3, column 'value'"),
        ("a.csv", "id,words\na,1\nTotal,1", "line 3, column 'id': 'Total' looks like"),
        ("a.csv", "id;words\na;300\nb;1.250", "line 3, column 'words': .* --decimal"),
        ("a.tsv", "id\twords\na\t300\nb\t1.250", "line 3, column 'words': .* --decimal"),
        ("a.csv", "id,metadata\na,{", "line 2, column 'metadata'"),
        ("a.csv.gz", gzip.compress(b"id\na\n", mtime=0)[:-6], "cannot be read"),
        ("a.parquet", "id\na", "not a whole Parquet file"),
        ("a.xlsx", "id\na", "cannot be read as a workbook"),
    ],
)
def test_a_bad_article_file_is_traced_and_leaves_nothing(service, sql, monkeypatch, name, content, message):
    monkeypatch.setattr(article_changes, "PER_COMMIT", 1)
    with pytest.raises(InvalidInput, match=message):
        service.import_articles(save(content, name))
    assert not any(stored(sql))


def test_articles_come_out_as_if_they_had_been_put(service, sql):
    text = ",ID,Title,Published At,value,Category,words\n"
    text += "0,007,<b>Hi</b>,2026-03-01,2,Sports,120\n1,old,,2020-01-01,,,n/a\n"
    done = service.import_articles(save(text))
    assert (done.articles, done.changed, done.not_live) == (2, 2, 1)
    article = service.get_article("007")
    assert (article.title, article.value, article.attributes) == ("<b>Hi</b>", 2, {"category": "Sports", "words": 120})
    before = stored(sql)
    assert service.import_articles("file.csv").changed == 0
    assert stored(sql) == before
    line = {"id": "j", "attributes": {"tags": ["x", "y"]}, "source": "wire", "metadata": {"image": {"w": 3}}}
    service.import_articles(save(json.dumps(line), "a.jsonl"))
    article = service.get_article("j")
    assert (article.attributes, article.metadata) == ({"tags": ["x", "y"], "source": "wire"}, line["metadata"])
    assert service.predict().keys() == {"007", "j"}
    assert service.import_articles(save("id\n")).articles == service.import_log(save(HEADER)).rows == 0


@pytest.mark.parametrize("log_first", [False, True])
def test_an_old_log_is_learnt_from(service, log_first):
    rows = (f"2019-11-{1 + n % 7:02},a{n % 8},{int(n % 2 and n % 10 < 5)}\n" for n in range(2000))
    steps = [
        lambda: service.put_articles(articles(10)),
        lambda: service.import_log(save("shown_at,article_id,clicked\n" + "".join(rows))),
    ]
    for step in reversed(steps) if log_first else steps:
        step()
    assert service.refresh().clicks == 400
    rates = service.predict()
    assert rates["a1"] == pytest.approx(0.4, abs=0.08)
    assert rates["a9"] > 5 * rates["a8"]


def test_an_import_is_unseen_and_lets_serving_go_on_until_it_ends(service, open_service, sql, monkeypatch):
    monkeypatch.setattr(log_import, "IMPRESSIONS_PER_COMMIT", 1)
    server, seen = open_service(), []
    server.put_articles(articles(1))

    def meanwhile(done, total):
        server.recommend("u")
        seen.append((done, total, sql.count("impression_log"), server.refit().impressions))

    service.import_log(save(LOG), meanwhile)
    assert seen == [(1, 3, 1, 0), (2, 3, 2, 0), (3, 3, 3, 0)]
    assert server.refresh().impressions == 3


@pytest.mark.slow
def test_an_import_that_is_killed_shows_nothing_and_can_be_repeated(service, url, sql):
    script = f"""import os, recommender
recommender.Recommender({url!r}).import_log({save(LOG)!r}, lambda done, total: os.kill(os.getpid(), 9))"""
    environment = {"TMPDIR": str(Path.cwd())}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == -signal.SIGKILL
    assert (sql.count("impressions"), sql.count("impression_log"), service.refit().impressions) == (3, 0, 0)
    service.import_log("file.csv")
    assert logged(sql) == [NORTH, NORTH, SWISS]


def test_a_later_export_adds_the_click_and_not_the_impression(service, sql):
    service.import_log(save(LOG))
    service.refresh()
    during = []
    later = save(LOG.replace("a2,0", "a2,1", 1))
    done = service.import_log(later, lambda *_: during.append(sql.one("SELECT sum(clicked) FROM impression_log")))
    assert (done.impressions, done.clicks, during) == (0, 1, [1])
    assert sql("SELECT count(*), sum(clicked) FROM impression_log") == [(3, 2)]
    assert service.refresh().clicks == 1


@sqlite_only
def test_typed_columns_and_marks_for_nothing(service, sql):
    with duckdb.connect() as writer:
        writer.execute("""
            COPY (SELECT 17::DECIMAL(38, 10) AS id, {'image': 'x'} AS metadata, encode('Café') AS title,
                '{"category": "arts"}' AS attributes) TO 'a.parquet.gzip' (FORMAT parquet);
            COPY (SELECT DATE '2026-01-01' + n::INT AS shown_at, 17 AS article_id, true AS clicked,
                [5, 'nan'::DOUBLE][n] AS user_id, 'nan'::DOUBLE AS propensity
                FROM range(1, 3) t(n)) TO 'log.parquet'""")
    service.import_articles("a.parquet.gzip")
    article = service.get_article("17")
    assert (article.title, article.metadata, article.attributes) == ("Café", {"image": "x"}, {"category": "arts"})
    service.import_log("log.parquet")
    service.import_log(save("shown_at,article_id,clicked,user_id,gender,region\n2026-02-01,17,0,NULL,\\N,NA"))
    assert [row[3:] for row in logged(sql)] == [
        ("5", 1, None, {}),
        (None, 1, None, {}),
        (None, 1, None, {"region": "na"}),
    ]
