"""Files of which only some rows count: those that `--where` keeps, and logs with a row for each event."""

from pathlib import Path

import pytest

from recommender import InvalidInput, NotFound
from recommender.files.options import FileOptions
from recommender.files.uplift import read_trial
from tests.helpers import as_json, sqlite_only

pytestmark = sqlite_only

POSTS = """ID,post_date_gmt,post_status,post_type
5,2026-01-10 07:00:00,publish,post
6,0000-00-00 00:00:00,draft,post
7,2026-01-11 07:00:00,Private,post
8,never,publish,page
"""
EVENTS = """user_id,article_id,shown_at,event_type,device
ann,k1,2026-01-10 07:02:00,Click,
ann,k1,2026-01-10 07:00:00,seen,phone
ann,k1,2026-01-10 07:01:00,seen,tablet
ann,k1,2026-01-10 07:03:00,click,
ann,k1,2026-01-10 07:04:00,seen,desktop
bob,k1,2026-01-10 07:00:00,seen,watch
bob,k2,2026-01-10 07:00:05,click,
bob,k1,2026-01-12 07:00:00,click,
,k1,2026-01-10 07:00:00,seen,kiosk
,k1,2026-01-10 07:00:01,click,
bob,,whenever,login,
"""
TYPES = {"impression_type": "seen", "click_type": "click"}


@pytest.fixture
def run(url, service, command_line, monkeypatch):
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    return command_line


def save(text, name="a.csv"):
    Path(name).write_text(text)
    return name


def test_where_keeps_some_rows_and_counts_the_others(run, service):
    line = f"articles import {save(POSTS)} --column published_at=post_date_gmt --ignore post_* --where post_type=post"
    assert run(f"{line} --where post_status=publish").endswith(
        "Left out: rows with another post_type (1), rows with another post_status (2).\n"
    )
    assert service.get_article("5").published_at.day == 10
    with pytest.raises(NotFound):
        service.get_article("7")
    assert run(f"{line} --where post_status=publish --where post_status=private --json")["articles"] == 2
    assert "has no column 'status'" in run(f"{line} --where status=publish", fails=True)


def test_a_post_that_was_never_published_is_left_out(service):
    done = service.import_articles(save(POSTS), columns={"published_at": "post_date_gmt"}, where={"id": [5, 6]})
    assert done.articles == 1
    assert done.left_out == {"rows with another id": 2, "drafts, whose published_at is 0000-00-00": 1}
    with pytest.raises(NotFound):
        service.get_article("6")


def test_where_applies_to_logs_reads_and_trials(run, service):
    service.put_articles([{"id": "k1"}])
    save("shown_at,article_id,clicked,site\n2026-01-02,k1,0,x\n2026-01-03,k1,1,y\n")
    assert [service.import_log("a.csv", where={"site": one}).impressions for one in "xyx"] == [1, 1, 0]
    printed = run(f"reads import {save(EVENTS)} --column read_at=shown_at --where event_type=seen --where user_id=bob")
    assert printed.startswith("Recorded 1 read from 1 row. Left out: rows with another event_type (6), rows with")
    save("arm,y,site\na,0,x\nb,1,x\nc,1,y\n")
    trial = read_trial(Path("a.csv"), FileOptions(where={"site": "x"}), "arm", "a", None, "y")
    assert (trial.outcomes.tolist(), trial.notes) == ([0, 1], ["Left out: rows with another site (1)."])


def test_a_click_goes_to_the_latest_impression_before_it(run, service, sql):
    assert "pass --impression-type and --click-type" in run(f"log import {save(EVENTS)}", fails=True)
    done = run("log import a.csv --impression-type seen --click-type click --json")
    assert (done["impressions"], done["clicks"], done["attributes"]) == (5, 1, ["device"])
    assert done["left_out"] == {
        "events of other types": 1,
        "clicks without an impression": 3,
        "further clicks on an impression": 1,
    }
    assert as_json(sql.one("SELECT visitor_attributes FROM impression_log WHERE clicked = 1")) == {"device": "tablet"}
    later = service.import_log(save(f"{EVENTS}bob,k1,2026-01-10 07:09:00,click,\n"), **TYPES)
    assert (later.impressions, later.clicks) == (0, 1)


def test_an_impression_id_links_the_click_of_an_unknown_reader(service, sql):
    rows = "i1,k1,1768000000,seen\ni2,k1,1768000001,seen\ni1,k1,1768000002,click\n"
    service.import_log(save(f"impression_id,article_id,shown_at,event_type\n{rows}"), **TYPES)
    assert sql("SELECT clicked FROM impression_log ORDER BY shown_at") == [(1,), (0,)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"click_type": "clicked"}, "no event of the type 'clicked', but has 'click'"),
        ({"click_type": None}, "go together"),
        ({"click_type": "Seen"}, "the same type"),
        ({"click_type": "login"}, "line 12, column 'shown_at'"),
        ({"ignore": ["user_id"]}, "to link clicks to impressions"),
    ],
)
def test_events_that_cannot_be_linked_are_refused(service, sql, options, message):
    with pytest.raises(InvalidInput, match=message):
        service.import_log(save(EVENTS), **TYPES | options)
    assert sql.count("impressions") == 0
