"""The docs' examples run, and nothing that users can reach is missing from them."""

import ast
import json
import operator
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import pytest
from werkzeug.serving import make_server

from recommender import Recommender
from recommender.bandit.policies import POLICIES
from recommender.cli import recommender
from recommender.settings import Settings
from recommender.store.engine.analysts import VIEWS
from recommender.web.app import create_app
from tests.helpers import ROOT, articles, free_port, sqlite_only, traffic


def page(name):
    return (ROOT / name).read_text()


PAGES = ["README.md", *(f"docs/{one.name}" for one in sorted(ROOT.glob("docs/*.md")))]
MANUAL = "".join(one.read_text() for one in sorted(ROOT.glob("docs/*.md")))


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def examples(name):
    """Return a page's Python blocks, except those after a line `<!-- not run: REASON -->`.

    Each is padded with blank lines, so that a traceback gives the line's number in the page.
    """
    text = page(name)
    found = re.finditer(r"^(<!-- not run: [^\n]+ -->\n+)?```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in found if not block[1]]


def run_examples(name):
    """Run a page's Python blocks in order, and return the namespace that they share."""
    namespace = {"__name__": "__main__"}
    try:
        for code in examples(name):
            exec(compile(code, ROOT / name, "exec"), namespace)
    finally:
        for value in namespace.values():
            if isinstance(value, Recommender):
                value.close()
    return namespace


@contextmanager
def serving(service):
    """Serve HTTP on loopback from a thread, and yield the address."""
    server = make_server("127.0.0.1", 0, create_app(service))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


# The pages whose examples need something set up, or whose results are checked, have tests of their own.
TESTED_APART = ("README.md", "docs/personalizer.md", "docs/uplift.md", "docs/widget.md")


@pytest.mark.parametrize("name", [name for name in PAGES if examples(name) and name not in TESTED_APART])
def test_the_pages_python_runs(name):
    run_examples(name)


def test_the_readmes_python_learns_which_article_is_clicked():
    rates = run_examples("README.md")["rates"]
    assert rates["final"] > 0.7
    assert rates["bread"] < 0.3


def test_the_uplift_pages_python_finds_the_segment_that_gains(capsys):
    run_examples("docs/uplift.md")
    assert capsys.readouterr().out.startswith("varies\nplan is 'gold' gains")


@sqlite_only
def test_the_personalizer_pages_python_ranks_and_rewards(service, sql, monkeypatch):
    with serving(service) as address:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("PERSONALIZER_ENDPOINT", address)
        monkeypatch.setenv("PERSONALIZER_KEY", service.keys.create("serve"))
        answer = run_examples("docs/personalizer.md")["answer"]
    assert sql("SELECT article_id, reward FROM impression_log") == [(answer["rewardActionId"], 0.8)]


@sqlite_only
def test_the_widget_pages_python_signs_a_token_that_is_accepted(open_service, monkeypatch):
    monkeypatch.setenv("RECOMMENDER_TOKEN_SECRET", "s" * 32)
    token = run_examples("docs/widget.md")["token"]
    client = create_app(open_service(clock=None)).test_client()
    assert client.post("/v1/reader/recommendations", json={"token": token}).status_code == 200


def test_the_readmes_shell_quick_start_logs_a_slate_and_a_click():
    if missing := [program for program in ("curl", "sqlite3") if not shutil.which(program)]:
        pytest.skip(f"{missing[0]} is not installed")
    _, start, calls, reads = blocks("README.md", "sh")
    install, start = start.split("\n", 1)
    assert install.startswith("pip install")
    # Only the port differs from the README, since something else may have 8000.
    port = free_port()
    start = start.replace("recommender serve &", f"recommender serve --port {port} 2> server.log &")
    wait = "until grep -qs '\"serving\"' server.log; do kill -0 $!; sleep 0.05; done\n"
    script = start + wait + (calls + reads).replace("localhost:8000", f"127.0.0.1:{port}") + "kill $!; wait\n"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with open("printed", "w") as printed:
        shell = subprocess.Popen(
            ["bash", "-e", "-c", script],
            env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
            stdout=printed,
            start_new_session=True,
        )
    try:
        assert shell.wait(60) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)

    first, second = (item["article_id"] for item in json.loads(Path("answer.json").read_text())["items"])
    assert {first, second} == {"a1", "a2"}
    rows = re.findall(r"u1\|(\w+)\|(\d)\|[\d.]+\|(\d)", Path("printed").read_text())
    assert sorted(rows) == sorted([(first, "1", "1"), (second, "2", "0")])
    assert '"recorded":1' in Path("printed").read_text()


@sqlite_only
def test_every_documented_method_is_in_an_example_that_runs(service):
    table = page("docs/api.md").partition("| Method | What it does |")[2]
    listed = re.findall(r"`([\w.]+)[(`]", " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE)))
    assert {"recommend", "experiments", "archive.move"} <= set(listed)
    mentioned = [
        name for name in dir(Recommender) if not name.startswith("_") and re.search(rf"`(service\.)?{name}\(", MANUAL)
    ]
    for name in listed:
        operator.attrgetter(name)(service)  # fails if the table lists something that does not exist

    trees = [ast.parse(code) for name in PAGES for code in examples(name)]
    used = {ast.unparse(node) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    assert sorted(name for name in {*listed, *mentioned} if f"service.{name}" not in used) == []


def test_the_ten_queries_give_the_right_answers(open_service, clock, sql):
    service = open_service(uniform_share=0.5, recent_clicks=0)
    service.put_articles(articles(4))
    users = ({"gender": "female", "age": 30, "plan": "gold"}, {"gender": "male", "age": 50})
    for _ in range(2):
        traffic(service, clock, lambda user, item: item.article_id == "a1" and "plan" in user, 600, users, count=2)
        service.run_job("refresh")
    service.click([one.items[0].impression_id for one in service.recommend_many([{"user_id": "bot"}] * 100)])
    service.put_articles([{"id": "unshown"}])

    days, lift, top, segments, positions, calibration, plans, bots, unshown, jobs = map(
        sql, blocks("docs/sql.md", "sql")
    )
    assert days[0].impressions == 2500
    assert 0 < lift[0].lift == pytest.approx(service.overview.traffic(60).lift.value)
    assert top[0].article_id == "a1"
    assert segments[0][:3] == ("female", "21-30", "sports")
    assert [row.position for row in positions] == [1, 2]
    assert calibration[-1].actual_percent == 100
    assert plans[0].plan == "gold"
    assert [row.user_id for row in bots] == ["bot"]
    assert unshown == [("unshown",)]
    assert [row[:3] for row in jobs] == [("refresh", "succeeded", 2)]


def test_every_column_of_the_views_is_documented(service, sql):
    for view in VIEWS:
        with sql.engine.connect() as connection:
            columns = connection.exec_driver_sql(f"SELECT * FROM {view}").keys()
        assert [name for name in columns if f"`{name}`" not in page("docs/sql.md") + page("docs/bidding.md")] == []


def test_every_link_leads_to_a_page_and_a_heading():
    broken = []
    for one in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", one.read_text()):
            path = one.parent / target if target else one
            assert path.exists(), f"{one.name}: {target}"
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
            if anchor not in [re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in headings]:
                broken.append(f"{one.name}: {target}#{anchor}")
    assert broken == []


def test_every_setting_is_documented_with_its_default():
    for name, field in Settings.model_fields.items():
        assert f"| `{name}` | `{field.default}` |" in page("docs/settings.md")


def test_every_policy_and_option_is_documented():
    for name, policy in POLICIES.items():
        assert [one for one in (name, *policy.__struct_fields__) if f"`{one}`" not in page("docs/policies.md")] == []


def test_every_command_and_option_is_documented():
    def names(command, path):
        if isinstance(command, click.Group):
            return [name for word, one in command.commands.items() for name in names(one, f"{path} {word}")]
        return [path, *(option.opts[0] for option in command.params if isinstance(option, click.Option))]

    assert [name for name in names(recommender, "recommender") if f"`{name}" not in page("docs/commands.md")] == []


@sqlite_only
def test_every_call_is_documented(service):
    for path, methods in create_app(service).test_client().get("/openapi.json").json["paths"].items():
        assert [method for method in methods if f"`{method.upper()} {path}`" not in MANUAL] == []
