"""`recommender demo`, used as its own hints say."""

import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.helpers import COMMAND, eventually, free_port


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


def stop_the_service_and_start_it_again(demo, output, page, site):
    """Type the commands that the demo has printed."""
    status, kill, serve = map(shlex.split, re.findall(r"^  (kill \d+|\S+/recommender .*)", output, re.MULTILINE))
    subprocess.run([status[0], "keys", "create", "--role", "serve", "--name", "beside"], check=True)
    assert {"demo", "beside"} <= set(subprocess.check_output([status[0], "keys", "list"], text=True).split())
    os.kill(int(kill[1]), signal.SIGTERM)
    assert any("keep trying" in line for line in demo.stdout)
    eventually(lambda: psutil.Process(int(kill[1])).status() == psutil.STATUS_ZOMBIE)
    page.goto(site)
    assert page.locator("#top .fallback a").count() == 4
    with subprocess.Popen(serve) as server:
        try:
            assert any("answers again" in line for line in demo.stdout)
            page.reload()
            page.locator("#top[data-recommender-state=filled]").wait_for()
        finally:
            server.terminate()


@pytest.mark.slow
def test_the_demo_beats_random_follows_a_reader_and_leaves_nothing(browser):
    command, output = [*COMMAND, "demo", "--port", str(free_port())], ""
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
            stop_the_service_and_start_it_again(demo, output, page, site)
        finally:
            demo.terminate()
    assert demo.returncode == 0
    ours, random = map(float, re.findall(r"([\d.]+)% +([\d.]+)% +[\d.]+%", output)[-1])
    assert ours > 1.4 * random
    assert "curl http://127.0.0.1" in output
    assert not Path(re.search(r"sqlite3 -header -column (\S+)", output)[1]).parent.exists()
    assert not list(Path().iterdir())
