import re
import subprocess
from pathlib import Path

import pytest

from recommender import Recommender
from tests.helpers import COMMAND, free_port, sqlite_only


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


def cycling_stories(page, box, views=3):
    """Return the most cycling stories that a box has in a few views of the page, since some slates are random."""
    most = 0
    for _ in range(views):
        page.reload()
        page.locator(f"{box}[data-recommender-state=filled]").wait_for()
        most = max(most, page.locator(f"{box} .recommender-teaser", has_text="Cycling").count())
    return most


def read_three_cycling_stories(page, site):
    read = set()
    for _ in range(3):
        with page.expect_navigation(url=f"{site}articles/*"):
            page.locator("#featured a").first.click()
        read.add(page.locator("article h1").text_content())
        assert cycling_stories(page, "#next") >= 3
        page.go_back()
    assert "has read 3 stories (cycling: 3)" in page.locator("#known").text_content()
    assert cycling_stories(page, "#top") >= 5
    assert not read & set(page.locator("main a .recommender-title, #featured a").all_text_contents())


def start_again(page):
    with page.expect_navigation():
        page.get_by_role("button", name="Start again").click()
    assert "has read nothing yet" in page.locator("#known").text_content()


@pytest.mark.slow
def test_the_demo_beats_random_follows_a_reader_and_leaves_nothing(browser):
    command, output = [*COMMAND, "demo", "--seconds", "120", "--port", str(free_port())], ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo, browser.new_context() as context:
        try:
            while "News site" not in output:
                output += next(demo.stdout)
            dashboard, key, site = re.findall(r"^(?:Dashboard|Sign in with|News site): +(\S+)", output, re.MULTILINE)
            page = context.new_page()
            page.goto(dashboard)
            page.get_by_label("Admin key").fill(key)
            page.keyboard.press("Enter")
            page.get_by_text("more often than random").wait_for()
            page.goto(site)
            read_three_cycling_stories(page, site)
            start_again(page)
            assert min(cycling_stories(page, "#top", views=1) for _ in range(3)) < 5
            with page.expect_navigation(url=f"{site}articles/*"):
                page.locator("[data-recommender-state=filled] a").first.click()
        finally:
            demo.terminate()
    assert demo.returncode == 0
    ours, random = map(float, re.findall(r"([\d.]+)% +([\d.]+)% +[\d.]+%", output)[-1])
    assert ours > 1.4 * random
    assert "curl http://127.0.0.1" in output
    assert not Path(re.search(r"sqlite3 -header -column (\S+)", output)[1]).parent.exists()
    assert not list(Path().iterdir())
