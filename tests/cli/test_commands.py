import re
from pathlib import Path

import pytest

from recommender import Recommender
from tests.helpers import free_port, sqlite_only


@pytest.fixture
def run(url, monkeypatch, command_line):
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    return command_line


def test_from_files_to_a_rollback(run, sql):
    Path("items.csv").write_text("item;category\n1;news\n2;arts\n")
    Path("log.csv").write_text("shown_at,item,clicked,user_id,junk\n2019-01-01,1,1,bot,x\n2019-01-02,2,0,u,y\n")
    assert "2 new or changed" in run("articles import items.csv --column id=item")
    assert "2 impressions and 1 clicks" in run("log import log.csv --column article_id=item --ignore j*")
    assert run("refit --json") == {
        "version": 1,
        "kind": "refit",
        "impressions": 2,
        "clicks": 1,
        "rejected": False,
        "reason": None,
    }
    assert run("refresh") == "nothing new has settled\n"
    run("log exclude --user bot --since 2019-01-01 --reason \x1b[2J")
    assert re.search(r"1 +bot +2019-01-01 00:00:00Z +- +'\\x1b\[2J'", run("log exclusions"))
    assert run("refresh --json")["clicks"] == 0
    assert "keeping up" in run("jobs --check")
    run("log include 1")
    run("models activate 1")
    assert [(one["version"], one["active"]) for one in run("models list --json")] == [(2, False), (1, True)]
    assert run("models show --json")["article_values"] == {"category": 2}
    assert "Version 2" in run("models resume")
    assert re.search(r"clicks +0", run("models show"))
    assert [job for (job,) in sql("SELECT job FROM job_runs ORDER BY run_id")] == ["refit", "refresh", "refresh"]


def test_keys(run, url):
    [key] = run("keys create --role serve --name site").splitlines()
    assert key not in run("keys list")
    with Recommender(url) as service:
        assert service.keys.role(key) == "serve"
    run("keys revoke 1")
    assert [(one["name"], bool(one["revoked_at"])) for one in run("keys list --json")] == [("site", True)]


@sqlite_only
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("articles import missing.csv", "does not exist"),
        ("articles import a.csv --column id", "OURS=THEIRS"),
        ("articles import a.csv --column title=headline", "no column 'headline'"),
        ("articles import a.csv --timezone Mars", "timezone"),
        ("articles import a.csv --encoding runes", "runes"),
        ("articles import a.csv --ignore *", "no column 'id'"),
        ("log import a.csv", "no column 'shown_at'"),
        ("log exclude", "--user"),
        ("log exclude --since yesterday", "--since"),
        ("log exclude --since 2026-02-02 --until 2026-02-01", "later than"),
        (f"log include {10**30}", "no exclusion"),
        ("keys create", "--role"),
        ("keys revoke 7", "no such key"),
        (f"models activate {10**30}", "no model version"),
        ("models show", "no model version yet"),
        ("models resume", "no model version yet"),
        ("simulate --policy best", "thompson, interval"),
        ("simulate --policy ucb1:alpha=1", "it has segment, arms, scale"),
        ("simulate --set size=1", "it has requests"),
        ("simulate --set requests", "NAME=VALUE"),
        ("simulate --plot nowhere/a.png", "--plot"),
        ("tune --seconds nan", "tune_seconds"),
        ("jobs --check", "the refresh job is late"),
        ("serve --port 70000", "--port"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(run, service, line, cause):
    Path("a.csv").write_text("id\na\n")
    [message] = run(line, fails=True).splitlines()
    assert cause in message


@sqlite_only
def test_a_database_that_is_away_gets_one_line_without_its_password(run, monkeypatch):
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", f"postgresql://u:secret@127.0.0.1:{free_port()}/db")
    [message] = run("refit", fails=True).splitlines()
    assert "Connection refused" in message
    assert "secret" not in message
