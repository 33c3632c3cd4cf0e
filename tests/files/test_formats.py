"""Each format and way of quoting gives the rows of a clean file, or an error that names the cause."""

import csv
import gzip
import json
import zipfile
from datetime import UTC, date, datetime
from pathlib import Path

import openpyxl
import pytest

from recommender import InvalidInput
from recommender.files import json_rows, workbooks
from recommender.files.options import FileOptions
from recommender.files.table import open_table
from recommender.files.uplift import read_trial
from tests.helpers import articles, sqlite_only

ROWS = [{"id": "k1", "title": "Tide turns"}, {"id": "k2", "title": "Café opens"}]
CLEAN = [("k1", "Tide turns"), ("k2", "Café opens")]


def save(content, name):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def workbook(name="book.xlsx", change=lambda book: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(name)
    return name


def titles(name, **options):
    with open_table(Path(name), FileOptions(**options), ["id"], ["title"]) as table:
        return table.connection.execute(f"SELECT {table.text('id')}, {table.text('title')} FROM cells").fetchall()


@pytest.mark.parametrize(
    "written", [['"Never again, vows chief', "Dry week", 'A record on 12"', "Last"], ['"No" says jury', '"Yes"']]
)
def test_tabs_without_quoting_keep_every_row_and_every_quote(written):
    rows = [(f"k{index}", title) for index, title in enumerate(written)]
    assert titles(save("id\ttitle\n" + "".join(f"{one}\t{title}\n" for one, title in rows), "a.tsv")) == rows


@pytest.mark.parametrize("title", ['"No" says jury', "two\nlines", "a\ttab", '12" and\n\nmore\tstill'])
def test_tabs_as_a_spreadsheet_quotes_them(title):
    with open("a.tsv", "w", newline="") as file:
        csv.writer(file, "excel-tab").writerows([["id", "title", "n"], ["k1", title, 1], ["k2", "Plain", 2]])
    assert titles("a.tsv") == [("k1", title), ("k2", "Plain")]


def test_a_quote_that_swallows_rows_of_csv_is_named_and_an_option_settles_it():
    save('id,title\nk1,"Never again\nk2,Dry week\nk3,On 12"\n', "a.csv")
    with pytest.raises(InvalidInput, match=r"line 2: a quote is not closed .* --no-quotes"):
        titles("a.csv")
    assert titles("a.csv", quotes=False) == [("k1", '"Never again'), ("k2", "Dry week"), ("k3", 'On 12"')]
    assert titles("a.csv", quotes=True) == [("k1", "Never again\nk2,Dry week\nk3,On 12")]


def test_a_cell_of_two_lines_is_not_taken_for_two_rows():
    assert titles(save('id,title\nk1,"Tide turns\nat last, at last"\n', "a.csv")) == [
        ("k1", "Tide turns\nat last, at last")
    ]


@pytest.mark.parametrize("top", ['"Our\nstories"\nid,title', '"Stories\nid,title', 'id,"Title\n"'])
def test_quotes_in_and_above_the_header_lose_no_row(top):
    assert titles(save(f"{top}\nk1,Tide turns\nk2,Café opens\n", "a.csv")) == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS),
        json.dumps([{**row, "n": float("nan")} for row in ROWS], indent=2),
        json.dumps({"count": 2, "links": [{"rel": "next"}], "posts": ROWS}),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        "".join(json.dumps([row]) for row in ROWS),
    ],
    ids=["array", "indented", "within an object", "one after another", "pages"],
)
def test_json_in_any_layout(text):
    assert titles(save(gzip.compress(text.encode()), "a.json.gz")) == CLEAN


def test_the_nan_of_a_data_frame_is_no_title():
    assert titles(save('[{"id": "k1", "title": NaN}]', "a.json")) == [("k1", None)]


def test_a_part_of_a_json_value_is_named_by_its_path():
    save(json.dumps([{"id": row["id"], "title": {"rendered": row["title"]}} for row in ROWS]), "a.json")
    with pytest.raises(InvalidInput, match=r"item 1, column 'title': .* is not one value"):
        titles("a.json")
    assert titles("a.json", columns={"title": "title.rendered"}) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"id": "k1"},\n{"id": "k2"},', "line 2, character 14: is not JSON"),
        ('[{"id": "k1"}, 7]', "item 2: is not a JSON object"),
        ("[" * 5000, "nested too deeply"),
        (json.dumps({"posts": ROWS, "pages": ROWS}), r"2 lists .*\('posts', 'pages'\); name one with --sheet"),
        (json.dumps(ROWS * 500), "is over 0 MiB"),
    ],
    ids=["cut short", "a number", "deep", "two lists", "large"],
)
def test_bad_json_is_traced(text, message, monkeypatch):
    monkeypatch.setattr(json_rows, "DOCUMENT_BYTES", 10_000)
    with pytest.raises(InvalidInput, match=message):
        titles(save(text, "a.json"))


@sqlite_only
def test_a_workbooks_cells_keep_their_types(service):
    rows = [
        ["Spring list"],
        [],
        [None, "ID", "Title", "Published\nat", "category", "score", "paid", "value"],
        [None, 17, "Two\r\nlines", datetime(2026, 3, 1, 10, 30), "arts", 1.234, True, "#N/A"],  # noqa: DTZ001
        [],
        [None, "007", 1984, date(2026, 3, 2), None, "2,5", False, 2],
    ]
    name = workbook(Notes=[["Read me"]], List=rows)
    assert service.import_articles(name, timezone="Europe/Paris", decimal=",").articles == 2
    first, second = service.get_article("17"), service.get_article("007")
    assert (first.title, first.published_at) == ("Two\nlines", datetime(2026, 3, 1, 9, 30, tzinfo=UTC))
    assert (first.value, first.attributes) == (1, {"category": "arts", "score": 1.234, "paid": "true"})
    assert (second.title, second.value, second.attributes) == ("1984", 2, {"score": 2.5, "paid": "false"})


@sqlite_only
def test_a_point_is_ambiguous_only_in_a_number_that_was_typed_as_text(service):
    service.import_articles(workbook(One=[["id", "n"], ["k1", 1.125]]))
    assert service.get_article("k1").attributes == {"n": 1.125}
    with pytest.raises(InvalidInput, match=r"row 2, column 'n': '1.125' is ambiguous"):
        service.import_articles(workbook(One=[["id", "n"], ["k1", "1.125"]]))


def test_a_merged_cell_counts_in_each_of_its_rows():
    rows = [[], [None, "id", "title"], [None, "k1", "Same"], [None, "k2"], [None, "k3"]]
    name = workbook(change=lambda book: book["One"].merge_cells("C3:C4"), One=rows)
    assert titles(name) == [("k1", "Same"), ("k2", "Same"), ("k3", None)]


def test_an_opendocument_sheet():
    cells = '<t:table-cell o:value-type="string"><x:p>{}</x:p></t:table-cell>' * 2
    rows = "".join(f"<t:table-row>{cells.format(*row)}</t:table-row>" for row in [("id", "title"), *CLEAN])
    content = f'<o:document-content><t:table t:name="One">{rows}</t:table></o:document-content>'
    with zipfile.ZipFile("a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", content.replace("t:", "table:").replace("o:", "office:").replace("x:", "text:"))
    assert titles("a.ods") == CLEAN


@sqlite_only
def test_a_sheet_is_chosen_by_name_and_a_fault_names_its_row(service):
    name = workbook(Old=[["id"], ["k0"]], New=[["Title"], ["id"], ["k1"], [], [12345678901234567]])
    for options, message in (
        ({}, r"2 sheets .*\('Old', 'New'\); name one with --sheet"),
        ({"sheet": "newest"}, "no sheet 'newest', only 'Old', 'New'"),
        ({"sheet": "new"}, "sheet 'New', row 5, column 'id': .* rounded"),
    ):
        with pytest.raises(InvalidInput, match=message):
            service.import_articles(name, **options)
    assert titles(name, sheet="old") == [("k0", None)]


def test_a_workbook_past_a_limit_is_refused(monkeypatch):
    name = workbook(change=lambda book: book["One"].cell(2**20, 2**14, "far"), One=[["id"], ["k1"]])
    with pytest.raises(InvalidInput, match="Cell limit exceeded"):
        titles(name)
    monkeypatch.setattr(workbooks, "MOST_CELLS", 1)
    with pytest.raises(InvalidInput, match="sheet 'One' spans more than 1 cells"):
        titles(workbook(One=[["id"], ["k1"]]))
    monkeypatch.setattr(workbooks, "UNPACKED_BYTES", 2**20)
    with pytest.raises(InvalidInput, match="over 1 MiB when unpacked"):
        titles(workbook(One=[["id"], *([f"{row}" + "k" * 30_000] for row in range(40))]))


@sqlite_only
def test_every_importer_reads_a_workbook(service):
    service.put_articles(articles(2))
    rows = [["user_id", "article_id", "shown_at", "clicked"], ["u", "a0", date(2026, 1, 2), True]]
    name = workbook(One=rows, Two=[rows[0], ["v", "a1", date(2026, 1, 2), False]])
    assert [service.import_log(name, sheet=one).impressions for one in ("One", "Two", "Two")] == [1, 1, 0]
    assert service.import_reads(name, sheet="Two", columns={"read_at": "shown_at"}).recorded == 1
    name = workbook(One=[["arm", "spend"], ["a", 1.5], ["b", 0]])
    assert read_trial(Path(name), FileOptions(), "arm", "b", None, "spend").outcomes.tolist() == [1.5, 0]


@sqlite_only
def test_an_export_that_was_saved_as_a_workbook_is_still_recognised(service):
    service.put_articles(articles(2))
    service.recommend("u", count=2)
    service.exports.write("log.csv")
    with open("log.csv", newline="") as file:
        done = service.import_log(workbook(Log=list(csv.reader(file))))
    assert (done.rows, done.impressions) == (2, 0)


@sqlite_only
def test_every_command_reads_standard_input(url, service, command_line, monkeypatch):
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)

    def run(line, name, fails=False):
        with open(name) as piped:
            monkeypatch.setattr("sys.stdin", piped)
            return command_line(line, fails)

    assert run("articles import - --format xlsx --json", workbook(One=[["id"], ["k1"]]))["articles"] == 1
    assert run("articles import - --format json --json", save(json.dumps(ROWS), "piped"))["articles"] == 2
    error = run("articles import -", "piped", fails=True)
    assert error.startswith("Error: standard input: has no column 'id'")
    assert "--format" in error
    assert run("reads import - --json", save("user_id,article_id\nu,k1\n", "piped"))["recorded"] == 1
    assert run("log import - --json", save("shown_at,article_id,clicked\n2026-01-02,k1,1\n", "piped"))["clicks"] == 1
    line = {"_label_cost": -1, "Timestamp": "2026-01-02", "a": [1], "c": {"_multi": [{"_tag": "k1"}]}}
    assert run("log import - --json", save(json.dumps(line), "piped"))["clicks"] == 1
    assert [one.file for one in service.imports()] == ["standard input"] * 2
    save("arm,spend,n\n" + "".join(f"{'ab'[n % 2]},{n % 7},{n % 5}\n" for n in range(100)), "piped")
    found = run("uplift - --treatment arm --control a --outcome spend --method linear --json", "piped")
    assert found["treated"]["rows"] == 50
