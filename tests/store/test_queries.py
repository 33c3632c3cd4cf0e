"""Queries in SQLAlchemy Core, where a bound parameter or a dialect could change what they do."""

from contextlib import closing

import pytest
import sqlalchemy as sa

from recommender.store import bids, campaigns, dashboard, runs
from recommender.store.campaigns import Day, StoredCampaign
from recommender.store.engine.database import Database
from tests.helpers import sqlite_only


@pytest.fixture
def session(url):
    with closing(Database(url)) as database, database.write() as opened:
        yield opened


@sqlite_only
def test_partial_and_expression_indexes_are_used(session):
    statements = []
    sa.event.listen(session.connection, "before_cursor_execute", lambda *sent: statements.append(sent[2:4]))

    def plan(query, *arguments):
        query(session, *arguments)
        sql, parameters = statements[-1]
        return str(session.connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", parameters).all())

    assert "open_bids" in plan(bids.lapse, "shoes", 0.0, True, 10)
    assert "open_bids" in plan(bids.with_work, 0.0)
    assert "open_bids" in plan(bids.waiting, "shoes")
    assert "article_versions_by_birth" in plan(dashboard.newest_articles, 0.0, 1.0, 2.0, 10)
    assert "batches_by_arm" in plan(dashboard.arms_within, [1, 2], 10)
    assert plan(runs.last_of_each_status, "thompson", ["refresh"]).count("runs_by_status") == len(runs.STATUSES)
    assert "runs_by_job" not in plan(runs.failures, "thompson", 0.0, 10) + plan(runs.first_started, "thompson")


def test_a_campaign_is_saved_only_over_the_version_that_was_read(session):
    first, second = (StoredCampaign("{}", b"", b"", memory) for memory in (b"first", b"second"))
    assert campaigns.save(session, "shoes", 0, first)
    assert not campaigns.save(session, "shoes", 0, second)
    assert campaigns.get(session, "shoes") == (1, first)
    assert campaigns.save(session, "shoes", 1, second)
    assert campaigns.get(session, "shoes") == (2, second)


def test_a_campaigns_totals_are_summed_over_its_days_and_are_zero_without_any(session):
    for name in ("hats", "shoes"):
        campaigns.save(session, name, 0, StoredCampaign("{}", b"", b"", b""))
    today = Day(10, 2, 3.0, 4.0, 5.5, b"open")
    campaigns.save_days(session, "shoes", {6: Day(1, 1, 1.0, 0.0, 2.0), 7: today})
    hats, shoes = campaigns.listings(session, 7)
    assert (hats.total, hats.today) == (Day(), Day())
    assert (shoes.total, shoes.today) == (Day(11, 3, 4.0, 4.0, 7.5), today)
    assert campaigns.listings(session, 7, "shoes") == [shoes]
