import copy
from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recommender.bandit.features import counts as tallying
from recommender.bandit.features import vocabulary
from recommender.bandit.features.counts import Events, Tally
from recommender.bandit.features.space import FeatureSpace
from tests.helpers import counts_of


def test_numbers_are_cut_at_quantiles_that_a_refresh_keeps():
    space = counts_of([({"income": n**2}, "a", 1, 0) for n in range(800)]).space
    bins = Counter(space.context.encode({"income": n**2}) for n in range(800))
    assert list(bins.values()) == [100] * 8
    later = counts_of([({"income": -n}, "a", 1, 0) for n in range(100)], space=copy.deepcopy(space)).space
    assert later.context == space.context
    assert space.context.encode({"income": "4.5"}) == space.context.encode({"income": 0})


def test_a_few_numbers_stay_apart():
    space = counts_of([({"hour": hour}, "a", 1, 0) for hour in range(24)]).space
    assert len({space.context.encode({"hour": hour}) for hour in range(24)}) == 24


def test_unbounded_values_and_names_are_held_to_a_fixed_number():
    rows = [({"at": f"t{n}"}, "a", 1, 0) for n in range(5000)] + [({"at": "usual"}, "a", 1, 0)] * 3
    counts = counts_of(rows)
    assert len(counts) == vocabulary.OVERFLOW_BUCKETS + 1
    assert "usual" in counts.space.context.attributes["at"].features
    assert len(counts_of([({f"k{n}": 1}, "a", 1, 0) for n in range(2000)])) == vocabulary.MOST_ATTRIBUTES + 1


def test_evidence_follows_an_article_through_an_edit():
    first = counts_of([({}, "a", 1, 0), ({}, "b", 1, 0)], {"a": {"category": "x"}, "b": {"category": "x"}}).space
    space = counts_of([({}, "b", 1, 0)], {"b": {"category": "y"}}, first).space
    assert space.article_numbers == {"a": 0, "b": 1}
    assert space.article_features.toarray().tolist() == [[1, 1, 0], [1, 0, 1]]


@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(1, 3), st.booleans()), min_size=1),
        max_size=5,
    )
)
def test_chunks_sum_to_the_same_cells(chunks):
    tally = Tally(FeatureSpace(), lambda ids: [{"p": f"p{n}"} for n in ids], lambda ids: [(f"a{n}", {}) for n in ids])
    for chunk in chunks:
        profile, article, position, clicked = np.array(chunk).T
        tally.add(Events(profile, article, position, 0 * position, np.ones(len(chunk)), clicked.astype(float)))
    counts, events = tally.counts(), [event for chunk in chunks for event in chunk]
    assert sorted(counts.impressions) == sorted(Counter(event[:3] for event in events).values())
    assert counts.rewards.sum() == sum(event[3] for event in events)


def test_a_tally_past_its_room_keeps_each_articles_totals_and_then_reports_that_it_is_full(monkeypatch):
    monkeypatch.setattr(tallying, "MOST_CELLS", 20_000)
    monkeypatch.setattr(tallying, "_CELLS_BEFORE_MERGING", 5000)
    rng, sent, size = np.random.default_rng(0), np.zeros((2, 5)), 10_000
    tally = Tally(FeatureSpace(), lambda ids: [{}] * len(ids), lambda ids: [(f"a{one}", {}) for one in ids])
    while not tally.full:
        article, clicked, ones = rng.integers(5, size=size), rng.random(size) < 0.02, np.ones(size, int)
        tally.add(Events(0 * ones, article, ones, 0 * ones, 1.0 * ones, 1.0 * clicked, rng.integers(1, 2**40, size)))
        sent += np.bincount(article), np.bincount(article, clicked)
    found = tally.counts()
    assert len(found) < 12_000 < 80_000 < sent[0].sum()
    assert np.allclose([np.bincount(found.article, one) for one in (found.impressions, found.rewards)], sent)


def test_a_tally_forgets_the_visitors_whose_misses_it_has_dropped(monkeypatch):
    monkeypatch.setattr(tallying, "MOST_CELLS", 3000)
    monkeypatch.setattr(tallying, "_CELLS_BEFORE_MERGING", 1000)

    def described(number):
        return {f"digit {place}": f"d{digit}" for place, digit in enumerate(f"{number:05}")}

    def tallied(remembered):
        monkeypatch.setattr(tallying, "_REMEMBERED_PROFILES", remembered)
        tally = Tally(FeatureSpace(), lambda ids: list(map(described, ids)), lambda ids: [(f"a{n}", {}) for n in ids])
        for profile in np.arange(20_000).reshape(10, -1):
            ones = np.ones(len(profile), int)
            tally.add(Events(profile, profile % 3, ones, 0 * ones, 1.0 * ones, 1.0 * (profile % 100 == 7)))
        return tally.counts()

    forgetful, whole = tallied(1000), tallied(10**6)
    assert forgetful.profiles.shape[0] <= 3000 < whole.profiles.shape[0] == 20_000
    assert not (forgetful.profiles[forgetful.profile] != whole.profiles[whole.profile]).nnz
    assert np.array_equal(forgetful.impressions, whole.impressions)
