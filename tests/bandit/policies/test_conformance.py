"""What every registered policy must do."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recommender import InvalidInput
from recommender.bandit.models import codec
from recommender.bandit.models.base import Ageing
from recommender.bandit.policies import POLICIES, make_policy
from recommender.bandit.slates.chooser import Chooser
from recommender.simulation.comparing import parse_policy
from tests.helpers import by_segment, counts_of, pool_of

CATALOGUE = {f"a{n}": {"category": f"c{n % 2}"} for n in range(8)}  # a4 to a7 are never shown, so they tie in pairs
ROWS = [({"gender": gender}, f"a{n}", 30, (n + (gender == "f")) % 3) for gender in "fm" for n in range(4)]


VARIANTS = [
    "sampled_belief:rule=thompson",
    "sampled_belief:rule=exploit",
    "stumps:combine=exponential",
    "stumps:combine=bagging",
    "linucb:ridge=1",
]


@pytest.fixture(params=[*POLICIES, *VARIANTS], scope="module")
def policy(request):
    name, options = parse_policy(request.param)
    return make_policy(name, options | by_segment(name, "gender"))


def fitted(policy, rows, catalogue=CATALOGUE, model=None):
    counts = counts_of(rows, catalogue, (model or policy.empty()).space.copy())
    return policy.refresh(model, counts, Ageing(), seed=len(rows)) if model else policy.refit(counts, seed=1)


def usual(served):
    return Counter(tuple(slate.columns) for slate in served).most_common(1)[0][0]


def chooser_for(policy, rows=ROWS, catalogue=CATALOGUE, share=0.1, values=None):
    model = fitted(policy, rows, catalogue) if rows is not None else policy.empty()
    return Chooser(policy, model, pool_of(catalogue, values), share)


def check_evidence_is_ignored(policy, rows, catalogue, user, values=None):
    """Check that neither clicks nor values change the choices, on a pool whose first article is the newest."""
    tables = []
    for model, worth in ((fitted(policy, rows, catalogue), values), (policy.empty(), None)):
        pool = replace(pool_of(catalogue, worth), age_seconds=np.linspace(10, 12, len(catalogue)))
        chooser = Chooser(policy, model, pool, 0)
        tables.append(chooser.propensities(chooser.everything, chooser.visitor(user), 3))
    np.testing.assert_array_equal(*tables)
    np.testing.assert_allclose(tables[0].sum(axis=1), 1)


def slates(chooser, number, count=1, candidate_set=None, exclude=(), user=None):
    rng, visitor = np.random.default_rng(0), chooser.visitor(user or {"gender": "f"})
    return [chooser.choose(candidate_set or chooser.everything, visitor, count, rng, exclude) for _ in range(number)]


def check_propensities(served, eligible):
    shown, stated = Counter(), defaultdict(set)
    for slate in served:
        assert len(set(slate.columns)) == len(slate.columns)
        assert slate.eligible_count == len(eligible)
        for position, (column, propensity) in enumerate(zip(slate.columns, slate.propensities, strict=True)):
            shown[position, column] += 1
            stated[position, column].add(round(propensity, 12))
    for position in range(len(served[0].columns)):
        assert {column for place, column in stated if place == position} == set(eligible)
        assert sum(sum(stated[position, column]) for column in eligible) == pytest.approx(1)
    for cell, (propensity,) in stated.items():
        assert abs(shown[cell] / len(served) - propensity) < 4.5 * np.sqrt(propensity * (1 - propensity) / len(served))


@pytest.mark.parametrize(
    ("count", "eligible", "exclude"),
    [(3, None, []), (1, None, [1, 4]), (1, [0, 2, 3, 4, 6], []), (3, [0, 2, 3, 4, 6], [2, 5])],
)
def test_propensities_sum_to_one_and_match_frequencies(policy, count, eligible, exclude):
    chooser = chooser_for(policy)
    candidate_set = eligible and chooser.candidate_set(np.array(eligible))
    check_propensities(slates(chooser, 3000, count, candidate_set, exclude), set(eligible or range(8)) - set(exclude))


@pytest.mark.parametrize("rows", [None, []])
def test_without_evidence_all_articles_tie(policy, rows):
    served = slates(chooser_for(policy, rows, share=0), 2000, count=2)
    check_propensities(served, range(8))
    assert {round(propensity, 12) for slate in served for propensity in slate.propensities} == {1 / 8}


@pytest.mark.parametrize("clicked", [0, 1])
def test_scores_are_finite_when_none_or_all_were_clicked(policy, clicked):
    chooser = chooser_for(policy, [({}, "a1", 1, clicked), ({}, "a2", 100, 100 * clicked)])
    assert np.isfinite(chooser.everything.ranker.scores(())).all()
    rates = chooser.scorer.click_rates(())
    assert ((rates >= 0) & (rates <= 1)).all()
    assert abs(rates[2] - clicked) < 0.2


def test_a_stored_model_makes_the_same_choices(policy):
    model = fitted(policy, ROWS)
    twice = [
        Chooser(policy, one, pool_of(CATALOGUE), 0.1)
        for one in (model, codec.load(codec.dump(model), policy.model_type))
    ]
    assert slates(twice[0], 200, 2) == slates(twice[1], 200, 2)


def test_it_beats_random(policy):
    rng, model, clicks = np.random.default_rng(0), policy.empty(), 0.0
    for _ in range(12):
        chooser, rows = Chooser(policy, model, pool_of(CATALOGUE), 0), []
        for gender, best in (("f", 2), ("m", 5)):
            for column, shown in Counter(
                one.columns[0] for one in slates(chooser, 300, user={"gender": gender})
            ).items():
                rows.append(
                    ({"gender": gender}, f"a{column}", shown, rng.binomial(shown, 0.25 if column == best else 0.05))
                )
        model = fitted(policy, rows, model=model)
        clicks += sum(row[3] for row in rows)
    lift = clicks / (12 * 600 * 0.075)
    if policy.heeds_clicks:
        assert lift > 1.8  # which takes telling the two kinds of reader apart
    else:
        assert lift == pytest.approx(1, abs=0.15)


def test_a_refresh_agrees_with_a_refit(policy):
    rng = np.random.default_rng(0)
    parts = [
        [
            ({"gender": gender}, f"a{n}", 500, rng.binomial(500, 0.05 + 0.03 * n * (gender == "f")))
            for gender in "fm"
            for n in range(8)
        ]
        for _ in range(2)
    ]
    models = fitted(policy, parts[1], model=fitted(policy, parts[0])), fitted(policy, parts[0] + parts[1])
    one, other = (Chooser(policy, model, pool_of(CATALOGUE), 0) for model in models)
    rates = [chooser.scorer.click_rates(chooser.visitor({"gender": "f"})) for chooser in (one, other)]
    np.testing.assert_allclose(*rates, atol=0.04 if policy.recipe()["model"] == "stumps" else 0.006)


def test_value_weights_the_ranking(policy):
    rows = [({"gender": "f"}, name, 10_000, clicks) for name, clicks in zip("abc", (1000, 500, 3000), strict=True)]
    catalogue, values = {name: {} for name in "abc"}, [1, 3, 0]
    if policy.heeds_clicks:
        assert usual(slates(chooser_for(policy, rows, catalogue, 0, values), 50, count=3)) == (1, 0, 2)
    else:
        check_evidence_is_ignored(policy, rows, catalogue, {"gender": "f"}, values)


def test_a_large_pool_still_finds_a_small_segments_favourite(policy):
    catalogue = {f"a{n}": {} for n in range(3000)}
    rows = [({"gender": "big"}, f"a{n}", 3000, 30 + n % 1499 // 10) for n in range(3000)]
    rows += [({"gender": "small"}, f"a{n}", 300, 200 if n == 7 else 3) for n in range(3000)]
    chooser = chooser_for(policy, rows, catalogue, share=0)
    [favourite] = usual(slates(chooser, 50, user={"gender": "small"}))
    if not policy.heeds_clicks:
        check_evidence_is_ignored(policy, rows, catalogue, {"gender": "small"})
    elif policy.recipe()["model"] == "stumps":
        # Its buckets hold several articles each, so it can only put the favourite among those that the segment likes.
        small, big = (chooser.scorer.click_rates(chooser.visitor({"gender": one})) for one in ("small", "big"))
        assert small[7] - big[7] > np.quantile(small - big, 0.8)
        assert small[favourite] == small.max()
    else:
        assert favourite == 7
    ranked = chooser.everything.ranked[:2500].tolist()
    [slate] = slates(chooser, 1, count=500, exclude=ranked)
    assert len(set(slate.columns) - set(ranked)) == 500


@given(count=st.integers(1, 10), eligible=st.sets(st.integers(0, 7)), exclude=st.lists(st.integers(0, 7)))
def test_a_slate_is_as_long_as_it_can_be(policy, count, eligible, exclude):
    chooser = chooser_for(policy, None, share=0.5)
    for slate in slates(chooser, 4, count, chooser.candidate_set(np.array(sorted(eligible), int)), exclude):
        assert len(set(slate.columns)) == len(slate.columns) == min(count, len(eligible - set(exclude)))
        assert set(slate.columns) <= eligible - set(exclude)


def test_interval_explores_more_as_rho_rises():
    rows, catalogue = [({}, "known", 100_000, 5000), ({}, "unsure", 20, 1)], {"known": {}, "unsure": {}}
    picks = [
        slates(chooser_for(make_policy("interval", {"rho": rho}), rows, catalogue, 0), 1)[0].columns
        for rho in (0.1, 0.9)
    ]
    assert picks == [[0], [1]]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("best", {}, "thompson, interval"),
        ("interval", {"alpha": 1}, "it has crosses, rho"),
        ("interval", {"rho": 2}, "policy_options.rho"),
        ("stumps", {"combine": "x"}, "mean, exponential, bagging"),
        ("ucb1", {"segment": [" "]}, "policy_options"),
    ],
)
def test_errors_list_what_is_valid(name, options, message):
    with pytest.raises(InvalidInput, match=message):
        make_policy(name, options)
