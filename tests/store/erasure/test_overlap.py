"""An erasure may delete what an evaluation or an export is about to look up."""

import json
from pathlib import Path

import pytest

from recommender.store.log import impression_log
from tests.helpers import articles
from tests.store.erasure.test_erasure import PERSON, send_inline

pytestmark = pytest.mark.parametrize("others", [0, 60])


def send_filter(service):
    service.recommend(PERSON, exclude=["a1"])


@pytest.fixture(params=[(send_filter, "before"), (send_inline, "before"), (send_inline, "after")])
def overlapped(request, service, clock, monkeypatch, others):
    """Others click, and the person is erased just before or after the eligible sets are read."""
    send, when = request.param
    service.put_articles(articles(2))
    send(service)
    for n in range(others):
        service.click(service.recommend(f"u{n}", candidates=["a0"]).items[0].impression_id)
    clock.advance(hours=1)
    read = impression_log.eligible_sets

    def read_and_erase(session, ids):
        found = read(session, ids)
        service.erase_user(PERSON)
        return found if when == "after" else read(session, ids)

    monkeypatch.setattr(impression_log, "eligible_sets", read_and_erase)
    return service


def test_an_evaluation_is_of_the_others(overlapped, others):
    found = overlapped.evaluate("uniform", periods=1)
    assert (found.impressions, found.without_propensity) == (others, 0)
    assert found.estimates["ips"].value == 1 if others else found.estimates["ips"] is None


def test_an_export_is_of_the_others(overlapped, others):
    exported = overlapped.exports.write("log.dsjson")
    assert (exported.impressions, exported.left_out) == (others, {"changed by an erasure": 1})
    lines = map(json.loads, Path("log.dsjson").read_text().splitlines())
    assert [[action["_tag"] for action in line["c"]["_multi"]] for line in lines] == [["a0"]] * others
