"""Named outcomes go wherever their impressions do: to the archive and to exports, and through erasures and undos."""

import csv
import json

import pytest

from recommender import Expired
from recommender.store.archive import parquet
from tests.helpers import articles, sqlite_only
from tests.store.erasure.traces import traces
from tests.store.history import query

OBJECTIVE = {"click": 1, "read_seconds": 0.1}


@pytest.fixture
def site(open_service, clock):
    """An experiment with outcomes that were prompt, late, raised and excluded, all past the horizon."""
    service = open_service(objective=OBJECTIVE, archive_url="archive", uniform_share=0.5)
    service.put_articles(articles(2))
    service.experiments.start("trial", ["uniform", "thompson"])
    items = [one.items[0] for one in service.recommend_many([{"user_id": f"u{n}"} for n in range(120)])][:20]
    service.click([item.impression_id for item in items])
    for late in range(2):
        for number, item in enumerate(items[5 * late :]):
            service.outcome(item.impression_id, "read_seconds", number + 0.1 + 30 * late * (item.article_id == "a1"))
        clock.advance(days=1)
        service.refresh()
    service.outcome(items[0].impression_id, "paid", 9.99)
    service.exclude_from_learning("u7")
    clock.advance(days=7)
    return service


def results(service):
    service.refit()
    learnt = service.describe_model()[1]
    evaluated = service.evaluate("uniform", outcome="objective", periods=2)
    return pytest.approx(learnt["outcomes_per_click"], rel=1e-6), evaluated, service.experiments.report()


def exported(service):
    service.exports.write("log.csv")
    with open("log.csv") as file:
        rows = [(row["impression_id"], json.loads(row["outcomes"] or "{}")) for row in csv.DictReader(file)]
    return sorted((impression, name, value) for impression, own in rows for name, value in own.items())


def test_the_archive_and_exports_have_them_and_give_the_same_results(site, sql):
    logged, before = sorted(map(tuple, sql("SELECT impression_id, name, value FROM outcome_log"))), results(site)
    assert exported(site) == logged
    site.archive.move()
    assert sql.count("named_outcomes") == 0
    levels, *reports = results(site)
    assert (levels.expected, *reports) == before
    assert exported(site) == logged
    assert query(
        "archive", "SELECT user_id, (outcomes ->> 'paid')::DOUBLE FROM FILES WHERE outcomes LIKE '%paid%'"
    ) == [("u0", 9.99)]
    with pytest.raises(Expired, match="archived"):
        site.outcome(logged[0][0], "paid")
    site.erase_user("u0")
    assert exported(site) == logged


@sqlite_only
def test_a_file_from_before_outcomes_has_none(site, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(parquet, "SCHEMA", parquet.SCHEMA.remove(parquet.SCHEMA.get_field_index(parquet.OUTCOMES)))
        patched.setattr("recommender.store.archive.moving._outcomes", lambda _, __, ids: ids)
        site.archive.move()
    assert [arm.total for arm in site.experiments.report().outcomes["read_seconds"]] == [0, 0]


def test_an_erasure_keeps_outcomes_without_a_name_and_redacts_the_outcome_model(open_service, clock, sql):
    service = open_service(objective=OBJECTIVE)
    inline = [{"id": "zebra-story", "attributes": {"topic": "zebra-topic"}}, {"id": "zebra-other"}]
    for item in service.recommend("zebra-person", count=2, articles=inline).items:
        service.outcome(item.impression_id, "read_seconds", 30)
    clock.advance(minutes=11)
    service.refresh()
    assert "models.outcome_model" in traces(sql, "zebra")
    service.erase_user("zebra-person")
    assert (traces(sql, "zebra"), sql.count("outcome_sums")) == (set(), 0)
    assert sql("SELECT user_id, value FROM outcome_log") == [(None, 30)] * 2
    assert len(service.recommend("u", count=2, articles=inline).items) == 2
    assert service.refresh().version


@sqlite_only
def test_undoing_an_import_deletes_the_outcomes_of_its_impressions(service, clock, sql):
    with open("log.csv", "w") as file:
        file.write("impression_id,shown_at,article_id,clicked,policy,visitor_attributes\n")
        file.write(f"{'a' * 32},{clock():%F %T},a1,0,thompson,{{}}\n")
    service.import_log("log.csv")
    service.outcome(sql.one("SELECT impression_id FROM impression_log"), "paid")
    service.undo_import(service.imports()[0].id)
    assert sql.count("named_outcomes") == 0
