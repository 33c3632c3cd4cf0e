"""A damaged model version, and a clock that steps back."""

import zlib
from datetime import UTC, datetime, timedelta

import pytest
from apscheduler.schedulers.background import BackgroundScheduler

from recommender.errors import BrokenModel
from recommender.jobs import schedule
from tests.faults.rig import InProcess
from tests.helpers import eventually, traffic

DAMAGE = [
    ("payload", b"\x00\x01 not a model"),
    ("payload", b""),
    ("payload", zlib.crc32(b"\x01").to_bytes(4) + b"\x01"),  # its checksum is right
    ("format", 99),
    ("delays", "{"),
    ("forgetting", "[1"),
    ("tuning", "{}"),
    ("policy_options", ""),
]


def rate(*_):
    return 0.3


def learnt_all(sql):
    logged = sql("SELECT count(*), sum(clicked) FROM impression_log")
    assert sql("SELECT sum(impressions), sum(clicks) FROM daily_ctr") == logged
    return sql("SELECT impressions, clicks FROM model_versions WHERE active = 1") == logged


def test_the_last_good_version_serves_until_a_job_replaces_the_damaged_one(open_service, service, key, clock, sql):
    traffic(service, clock, rate, requests=100)
    for column, value in DAMAGE:
        good = service.refit().version
        predicted = service.predict()
        traffic(service, clock, rate, requests=5)
        bad = service.refresh().version
        sql(f"UPDATE models SET {column} = :value WHERE id = :id", value=value, id=bad)

        with open_service() as restarted:
            assert restarted.predict() == predicted
            assert restarted.recommend("u").model_version == good
            assert InProcess(restarted, key).call("GET", "/metrics")[0] == 200
            with pytest.raises(BrokenModel):
                restarted.activate_model(bad)
            clock.advance(minutes=11)
            assert restarted.refresh().version == restarted.ready() > bad
        assert learnt_all(sql)


@pytest.mark.parametrize("minutes", [30, 3 * 24 * 60])
def test_serving_and_learning_go_on_after_the_clock_steps_back(service, key, clock, sql, minutes):
    def refresh():
        return service.run_job("refresh", clock.now.timestamp() // 660 * 660)

    shown = []
    for _ in range(4):
        shown += traffic(service, clock, rate, requests=30)
        assert refresh()
    later = service.recommend("early", request_id="r")
    clock.advance(minutes=-minutes - 11)

    assert service.recommend("early", request_id="r") == later
    service.click(later.items[0].impression_id)
    shown += traffic(service, clock, rate, requests=30)
    assert refresh().impressions >= 30  # even in a period that has had its run
    assert refresh() is None
    assert service.job_statuses()[0].last_ended["succeeded"] == clock.now

    clock.advance(minutes=minutes + 22)
    refresh()
    assert learnt_all(sql)
    logged = [row[0] for row in sql("SELECT impression_id FROM impression_log")]
    assert sorted(logged) == sorted(item.impression_id for item in [*later.items, *(item for _, item in shown)])
    assert len(logged) == 151
    assert all(0 < one < 1 for one in service.predict().values())
    assert service.refit().impressions == 151


def test_a_host_whose_clock_is_a_little_slow_repeats_nothing(service, clock):
    start = clock.now.timestamp()
    assert service.run_job("refit", start - 86_400)
    assert service.run_job("refit", start)
    clock.advance(minutes=-5)
    assert service.run_job("refit", start - 86_400) is None


def test_the_scheduler_does_not_sleep_through_a_step_back():
    ran, scheduler = [], BackgroundScheduler(timezone=UTC)
    due = datetime.now(UTC) + timedelta(hours=1)  # as it stands when the clock has lost an hour
    scheduler.add_job(
        ran.append, "interval", [1], seconds=0.1, start_date=datetime.fromtimestamp(0, UTC), next_run_time=due
    )
    scheduler.start()
    try:
        schedule.follow_clock(scheduler)
        assert eventually(lambda: ran)
    finally:
        scheduler.shutdown()
