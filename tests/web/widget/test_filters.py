"""A token's filter can only be narrowed, and large filters use up a reader's rate, on Flask and on the fast path."""

import json
from functools import partialmethod

import pytest
from hypothesis import example, given, reject
from hypothesis import strategies as st

from recommender.bandit.features.filters import canonical_filter
from recommender.errors import InvalidInput
from recommender.web.rates import RateLimit
from tests.helpers import sqlite_only
from tests.web.widget.signing import SECRET, token

PATH = "/v1/reader/recommendations"

# What each name and value means, with ways to write it. Expectations come from the meanings alone.
NAMES = {"pay_tier": ["pay_tier", "Pay Tier", " PAY  TIER "], "région": ["région", "RE\u0301GION"]}
VALUES = {
    "café": ["café", " CAFE\u0301 "],
    "strasse": ["strasse", "Straße"],
    "7": ["7", 7, 7.0, " 7"],
    "true": ["true", True, "TRUE"],
}
MEANING = {repr(one): meaning for meaning, spellings in (NAMES | VALUES).items() for one in spellings}
CATALOGUE = {
    f"{tier} {region}": {"pay_tier": tier, "région": region} for tier in (*VALUES, None) for region in (*VALUES, None)
}

names = st.sampled_from([one for spellings in NAMES.values() for one in spellings])
values = st.sampled_from([*(one for spellings in VALUES.values() for one in spellings), None, "", "  "])
filters = st.none() | st.dictionaries(names, values | st.lists(values, max_size=8), max_size=3)


@pytest.fixture
def open_client(client_of, open_service):
    """Gives a function that opens a service, and returns a function that asks it for recommendations."""

    def open_one(**settings):
        service = open_service(token_secret=SECRET, **settings)
        service.put_articles([{"id": name, "attributes": attributes} for name, attributes in CATALOGUE.items()])
        client = client_of(service)
        return lambda **body: client.post(PATH, json=body)

    return open_one


def allowed_by(where):
    passing = set(CATALOGUE)
    for name, sent in (where or {}).items():
        if sent is not None:
            wanted = {MEANING.get(repr(one), "blank") for one in (sent if isinstance(sent, list) else [sent])}
            passing = {one for one in passing if CATALOGUE[one][MEANING[repr(name)]] in wanted}
    return passing


def test_a_reader_gets_exactly_what_both_filters_allow(open_client):
    ask = open_client(reader_calls_per_minute=10_000)

    @given(filters, filters)
    @example({"pay_tier": []}, {"Pay Tier": "café"})
    @example({"pay_tier": " "}, {"Pay Tier": "café"})
    @example({"pay_tier": [], "Pay Tier": "café"}, None)
    @example({"pay_tier": ["café", 7]}, {"pay_tier": "7"})
    @example({"région": "Straße"}, {"région": None, "RE\u0301GION": ["strasse", True]})
    def check(signed, sent):
        answer = ask(token=token(where=signed), where=sent, count=len(CATALOGUE)).json
        assert {item["article_id"] for item in answer["items"]} == allowed_by(signed) & allowed_by(sent)

    check()


@given(st.dictionaries(st.text(min_size=1), st.lists(st.text() | st.floats(-1e18, 1e18)), max_size=2))
def test_a_canonical_filter_keeps_its_meaning_when_it_is_read_again(where):
    try:
        once = canonical_filter(where)
    except InvalidInput:
        reject()
    assert canonical_filter(once) == once


@sqlite_only
def test_a_bad_filter_is_refused_whichever_side_has_it(open_client, sql):
    ask = open_client()
    for bad in ({"a": {"b": 1}}, {" ": None}, {"a": [1] * 600, "A": [1] * 600}, dict.fromkeys(map(str, range(257)))):
        for refusal in (ask(token=token(where=bad)), ask(token=token(where={"a": []}), where=bad)):
            assert (refusal.status_code, refusal.json["field"].split(".")[0]) == (400, "where")
    assert sql.count("impressions") == 0


@sqlite_only
def test_large_filters_use_up_the_rate_and_ordinary_ones_do_not(open_client, monkeypatch):
    monkeypatch.setattr(RateLimit, "__init__", partialmethod(RateLimit.__init__, now=lambda: 0))
    ask, large = open_client(reader_calls_per_minute=20), [f"{number:0100}" for number in range(95)]
    assert 9 * 2**10 < len(json.dumps(large)) < 10 * 2**10

    def answered(reader, signed=None, **body):
        statuses = [ask(token=token(reader, where=signed), **body).status_code for _ in range(21)]
        assert statuses[-1] == 429
        return statuses.count(200)

    assert answered("ordinary", {"pay_tier": 7}, where={"région": list(VALUES)}, exclude=["a" * 36] * 20) == 20
    assert answered("excluding", exclude=large) == 2
    assert answered("filtering", where={"a": large}) == 2
    assert answered("signed", {"a": large}, exclude=["a"]) == 2
    assert answered("short as sent", where={"a": [float(f"{number}e16") for number in range(1, 500)]}) == 2
