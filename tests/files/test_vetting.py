from pathlib import Path

import numpy as np
import pytest

from recommender import Conflict, Recommender
from recommender.files import vetting
from tests.helpers import articles, sqlite_only, traffic

STORED = ("impressions", "outcomes", "batches", "profiles", "article_versions", "eligible_sets", "imports")
USERS = ({"gender": "f"}, {"gender": "m"})


def rate(article, gender):
    return 0.04 + 0.2 * (article % 2 == gender)


def write(change=lambda clicked: clicked, rows=1500, name="old.csv"):
    article, gender = np.arange(rows) % 4, np.arange(rows) // 4 % 2
    clicked = change(np.random.default_rng(0).random(rows) < rate(article, gender)).astype(int)
    lines = (f"{1772000000 + n},a{article[n]},u{n},{'fm'[gender[n]]},old,{clicked[n]}" for n in range(rows))
    Path(name).write_text("\n".join(["shown_at,article_id,user_id,gender,system,clicked", *lines]))
    return name


@pytest.fixture
def service(open_service, clock):
    service = open_service(policy="uniform", learn_click_delays=False)
    service.put_articles(articles(4))
    traffic(service, clock, lambda user, item: rate(int(item.article_id[1]), user["gender"] == "m"), 1500, USERS)
    return service


def test_a_refusal_stores_nothing_and_the_corrected_file_goes_in(service, sql):
    before = [sql.count(table) for table in STORED]
    with pytest.raises(Conflict, match=r"^old.csv contradicts the log: 1,\d+ of 1,500 rows .* --force \(force=True"):
        service.import_log(write(np.logical_not))
    assert [sql.count(table) for table in STORED] == before
    assert service.import_log(write()).impressions == 1500


@sqlite_only
def test_clicks_that_a_file_adds_to_known_rows_are_judged_too(service):
    service.import_log(write(rows=1000))
    with pytest.raises(Conflict):
        service.import_log(write(np.logical_not, rows=1000))
    assert service.import_log(write()).impressions == 500


@sqlite_only
@pytest.mark.parametrize("name", ["log.parquet", "log.dsjson"])
def test_exports_and_dsjson_are_judged(service, sql, clock, name):
    service.exports.write(own := f"own-{name}")
    assert service.import_log(own).id is None
    with Recommender("sqlite://", clock=clock) as other:
        other.put_articles(articles(1))
        traffic(other, clock, lambda *_: 1, 300, USERS)
        other.exports.write(name)
    before = [sql.count(table) for table in STORED]
    with pytest.raises(Conflict, match=r"100\.0%"):
        service.import_log(name)
    assert [sql.count(table) for table in STORED] == before


@sqlite_only
def test_what_is_excluded_is_no_standard(service, clock):
    service.exclude_from_learning(since=clock().replace(hour=0))
    assert service.import_log(write(np.logical_not)).impressions == 1500


@sqlite_only
def test_a_long_file_is_sampled(service, monkeypatch):
    monkeypatch.setattr(vetting, "SAMPLE", 1000)
    monkeypatch.setattr("recommender.files.log_import.IMPRESSIONS_PER_COMMIT", 500)
    with pytest.raises(Conflict, match=r" of \d{3} rows"):
        service.import_log(write(np.logical_not, rows=3000))
