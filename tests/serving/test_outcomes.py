"""Recording named outcomes, from Python and over HTTP."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from recommender import Expired, InvalidInput, NotFound, limits
from tests.helpers import articles, as_time, sqlite_only
from tests.web.conftest import client_of  # noqa: F401
from tests.web.widget.signing import SECRET, token


def shown(service, count=1, **options):
    service.put_articles(articles(count))
    return [item.impression_id for item in service.recommend("u", count=count, **options).items]


def logged(sql):
    return sql("SELECT name, value FROM outcome_log ORDER BY name, value")


def test_each_name_counts_once_with_its_largest_value(service, clock, sql):
    [impression] = shown(service)
    for seconds in (0, 12.5, 12.5, 40, 7):
        service.outcome(impression, "read_seconds", seconds)
        clock.advance(minutes=6)
        service.refresh()
    service.outcome(impression, "subscribed")
    service.outcome(impression, "subscribed")
    assert logged(sql) == [("read_seconds", 40), ("subscribed", 1)]
    [row] = sql("SELECT * FROM outcome_log WHERE name = 'subscribed'")
    assert (row.impression_id, row.user_id, row.article_id, row.learn, row.excluded) == (impression, "u", "a0", 1, 0)
    assert as_time(row.recorded_at) == clock()
    assert sql("SELECT clicked FROM impression_log") == [(0,)]
    service.exclude_from_learning("u")
    assert sql("SELECT DISTINCT excluded FROM outcome_log") == [(1,)]


def test_processes_that_race_add_up_to_the_largest_value(service, open_service, sql):
    [impression], services = shown(service), [service, open_service()]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: services[n % 2].outcome(impression, "read_seconds", n), range(30)))
    assert logged(sql) == [("read_seconds", 29)]
    assert sql.one("SELECT sum(value - previous) FROM named_outcomes") == 29


@sqlite_only
def test_errors_and_activation_are_as_for_a_click(service, clock, sql):
    seen, unseen = shown(service, 2, defer=True)
    service.outcome(seen, "read_seconds", 5)
    assert sql("SELECT impression_id FROM impression_log") == [(seen,)]
    with pytest.raises(NotFound, match=r"impression_id: .* was never issued"):
        service.outcome("nothing", "read_seconds")
    clock.advance(days=8)
    service.outcome(seen, "read_seconds", 5)
    for impression in (seen, unseen):
        with pytest.raises(Expired, match="more than 7 days ago"):
            service.outcome(impression, "read_seconds", 6)
    assert logged(sql) == [("read_seconds", 5)]


@sqlite_only
def test_a_malformed_outcome_names_its_field_and_stores_nothing(service, sql):
    [impression] = shown(service, defer=True)
    faults = {
        "impression_id": ["", None, 7],
        "name": ["", "two words", "it's", "x" * 65, "é", "a\n", "click", "objective", None, 3],
        "value": [-1, float("nan"), float("inf"), 1e13, 10**400, "5", None, True, [1]],
    }
    for field, values in faults.items():
        for value in values:
            with pytest.raises(InvalidInput) as raised:
                service.outcome(**{"impression_id": impression, "name": "paid", "value": 1, field: value})
            assert raised.value.field == field
    assert [sql.count(table) for table in ("outcome_log", "outcome_names", "impression_log")] == [0, 0, 0]


def test_names_are_bounded_for_an_impression_and_for_the_site(open_service, sql):
    service = open_service(objective={"click": 1, "wanted": 0})
    first, second, third = shown(service, 3)
    for number in range(limits.OUTCOME_NAMES):
        service.outcome((first, second)[number // limits.IMPRESSION_OUTCOMES], f"n{number}")
    with pytest.raises(InvalidInput, match="name: 'n19' is one too many, as the impression has 10"):
        service.outcome(first, "n19")
    with pytest.raises(InvalidInput, match="name: 'other' is one too many, as the site's outcomes have 20 names"):
        service.outcome(third, "other")
    for impression, name in ((first, "n0"), (third, "n0"), (third, "wanted"), (third, "read_seconds")):
        service.outcome(impression, name, 2)
    assert sql.count("outcome_log") == 23


@sqlite_only
def test_a_backend_sends_any_outcome_and_a_browser_only_those_allowed(open_service, client_of, sql):  # noqa: F811
    service = open_service(token_secret=SECRET)
    client, [impression] = client_of(service), shown(service)
    key = {"Authorization": f"Bearer {service.keys.create('serve')}"}

    def backend(headers=key, **body):
        return client.post("/v1/outcomes", json={"impression_id": impression, **body}, headers=headers)

    def browser(**body):
        sent = {"token": token(), "impression_id": impression, "name": "read_seconds", "value": 30, **body}
        return client.post("/v1/reader/outcomes", json=sent)

    assert [backend(name="subscribed").status_code, browser().status_code] == [204, 204]
    assert backend({}, name="paid").status_code == 401
    assert browser(token=token("another"), value=40).status_code == 404
    for field, refused in (
        ("name", browser(name="paid")),
        ("value", browser(value=3601)),
        ("value", backend(name="paid", value=-1)),
        ("name", backend(name="two words")),
    ):
        assert (refused.status_code, refused.json["field"]) == (400, field)
    assert logged(sql) == [("read_seconds", 30), ("subscribed", 1)]
