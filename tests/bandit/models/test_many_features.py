import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recommender.bandit.features import thinning
from recommender.bandit.features.attributes import canonical
from recommender.bandit.features.crossing import MOST_MATCHES, Crossing
from recommender.bandit.features.space import FIRST_VISITOR, FeatureSpace
from recommender.bandit.features.vocabulary import MOST_LISTED, rows_of
from recommender.bandit.models import codec, debiasing, design
from recommender.bandit.models.base import Ageing
from recommender.bandit.models.logistic import Logistic
from recommender.bandit.policies import make_policy
from recommender.bandit.slates.chooser import Chooser
from tests.helpers import articles, counts_of, pool_of, traffic


def tags(rng, count, vocabulary=400):
    return {"tags": [f"t{one}" for one in rng.choice(vocabulary, count, replace=False)]}


def marked(attributes, mark, wanted=True):
    return attributes | {"tags": attributes["tags"] + [mark] * bool(wanted)}


def tagged_site(taste=0.3, seed=0):
    """Readers with the tag x like articles with the tag y."""
    rng = np.random.default_rng(seed)
    catalogue = {f"a{n}": marked(tags(rng, 20), "y", n % 4 == 0) | {"category": f"c{n % 3}"} for n in range(100)}
    rows = []
    for fan, number in zip(rng.random(1200) < 0.25, rng.integers(100, size=1200), strict=True):
        user = marked(tags(rng, 50), "x", fan) | {"device": f"d{rng.integers(2)}"}
        rows.append((user, f"a{number}", 4, rng.binomial(4, 0.05 + taste * (fan and number % 4 == 0))))
    return rows, catalogue


def liking(policy, model):
    """How much y adds to a new article's click rate for a reader with x, beyond what it adds for others."""
    scorer = policy.scorer(model, pool_of({"with": {"tags": ["y", "t1"]}, "without": {"tags": ["t2", "t1"]}}))
    fan, other = (scorer.click_rates(model.space.context.encode({"tags": [tag, "t3"]})) for tag in ("x", "t4"))
    return fan[0] - fan[1] - (other[0] - other[1])


def cross_count(posterior):
    context, feature = design.split(posterior.shared)
    return np.count_nonzero((context >= FIRST_VISITOR) & (feature > 0))


@pytest.mark.parametrize(
    ("name", "least"), [("thompson", 0.15), ("sampled_belief", 0.15), ("linucb_hybrid", 0.07), ("stumps", 0.02)]
)
def test_a_taste_among_many_tags_is_learnt_and_kept(name, least):
    policy, (rows, catalogue) = make_policy(name), tagged_site()
    model = policy.refit(counts_of(rows, catalogue, policy.empty().space), 0)
    assert liking(policy, model) > least
    model = codec.load(codec.dump(model), policy.model_type)
    model = policy.refresh(model, counts_of(rows[:3], catalogue, model.space.copy()), Ageing(), 1)
    assert liking(policy, model) > least
    chooser = Chooser(policy, model, pool_of(catalogue), 0)
    table = chooser.propensities(chooser.everything, chooser.visitor({"tags": "x"}), 1)
    assert table[0, ::4].sum() > 0.9


def test_a_refresh_finds_a_new_taste_and_noise_is_not_chosen():
    policy, (rows, catalogue) = make_policy("thompson"), tagged_site(taste=0)
    model = Logistic.fit(counts_of(rows, catalogue), True, 0)
    assert cross_count(model.posterior) == 2 * 3  # device with category
    model = model.updated(counts_of(tagged_site()[0], catalogue, model.space.copy()), Ageing(), 0)
    assert liking(policy, model) > 0.04


def test_a_debiased_fit_learns_the_taste():
    rows, catalogue = tagged_site()
    biased = counts_of(rows[:300], catalogue)
    model = debiasing.debiased(biased, counts_of(rows[300:600], catalogue, biased.space.copy()), "average", True, 0)
    assert liking(make_policy("thompson"), model) > 0.05


@pytest.mark.parametrize(("width", "crosses"), [(24, (2 * 24) ** 2), (256, 0)])
def test_single_values_are_crossed_in_full_only_while_they_are_few(width, crosses):
    rng = np.random.default_rng(0)
    sides = [{f"k{n}": "ab"[rng.integers(2)] for n in range(width)} for _ in range(230)]
    catalogue = {f"a{n}": one for n, one in enumerate(sides[:30])}
    counts = counts_of([(one, f"a{n % 30}", 9, rng.binomial(9, 0.1)) for n, one in enumerate(sides[30:])], catalogue)
    posterior = make_policy("linucb_hybrid").refit(counts, 0).posterior
    assert cross_count(posterior) == crosses


def test_chosen_crosses_are_bounded_when_every_one_matters():
    catalogue = {f"a{n}": {"tags": [f"g{n % 2}-{k}" for k in range(40)]} for n in range(10)}
    rows = [
        (user, name, 1000, 300 if (a + b) % 2 else 10)
        for a, user in enumerate(catalogue.values())
        for b, name in enumerate(catalogue)
    ]
    chosen = Crossing().updated(counts_of(rows, catalogue)).chosen
    assert set(chosen.sum(axis=1)[FIRST_VISITOR:]) == {2 * MOST_MATCHES}  # each tag is in half of the articles


def test_a_version_that_crossed_long_lists_in_full_is_refreshed(monkeypatch):
    policy, (rows, catalogue) = make_policy("linucb_hybrid"), tagged_site()
    with monkeypatch.context() as patch:
        patch.setattr(Crossing, "updated", lambda *_: Crossing())
        patch.setattr(Crossing, "costs", lambda _, counts: np.zeros(len(counts)))
        old = policy.refit(counts_of(rows[:200], catalogue), 0)
    new = policy.refresh(old, counts_of(rows[200:], catalogue, old.space.copy()), Ageing(), 0)
    assert cross_count(new.posterior) < cross_count(old.posterior) / 4
    assert liking(policy, new) > liking(policy, old) > 0


def test_sampling_wide_cells_bounds_their_entries_and_keeps_the_click_rate(monkeypatch):
    monkeypatch.setattr(thinning, "FEWEST_ENTRIES", 20_000)
    rows, catalogue = tagged_site(taste=0)
    rows = [(user, name, 1, clicks > 0 and n % 5 == 0) for n, (user, name, _, clicks) in enumerate(rows)]
    counts = counts_of([*rows, ({"device": "d0"}, "a0", 1, 0)], catalogue)
    crossing = Crossing().updated(counts)
    kept = thinning.wide_thinned(counts, crossing)
    assert len(kept) < len(counts) / 3
    assert kept.rewards.sum() == counts.rewards.sum()
    assert kept.impressions.sum() == pytest.approx(counts.impressions.sum(), rel=0.15)
    monkeypatch.setattr(thinning, "MOST_ENTRIES", 5000)
    costs = crossing.costs(thinning.wide_thinned(replace(counts, rewards=counts.impressions), crossing))
    assert 4500 < costs.sum() <= 5000
    assert costs.min() == 0  # the narrow cell


@given(st.lists(st.lists(st.integers(1, 90), max_size=70), min_size=1, max_size=4))
def test_one_row_and_many_are_encoded_alike_within_the_room_for_lists(lengths):
    rows = [
        canonical({f"k{n}": [f"v{v}" for v in range(size if n < 5 else 1)] for n, size in enumerate(one)})
        for one in lengths
    ]
    vocabulary = FeatureSpace().context
    vocabulary.extend(rows[:2], [10**6] * len(rows[:2]))
    for row, features in zip(rows, rows_of(vocabulary.encode_many(rows)[0]), strict=True):
        assert features == (0, *vocabulary.encode(row))
        assert len(features) <= 1 + MOST_LISTED + sum(not isinstance(value, list) for value in row.values())


def test_very_wide_rows_take_no_room_from_ordinary_ones():
    heavy = [
        ({f"junk{n}": "v" for n in range(250)} | {"city": [f"j{k}-{n}" for n in range(700)]}, "a", 500, 0)
        for k in (0, 1) * 20
    ]
    ordinary = [({"city": f"c{n}", **dict.fromkeys("abcdefghij", "v")}, "a", 5, 0) for n in range(990)]
    attributes = counts_of(heavy + ordinary).space.context.attributes
    assert attributes.keys() >= set("abcdefghij")
    assert attributes["city"].features.keys() >= {f"c{n}" for n in range(990)}


def test_heavy_requests_in_the_log_do_not_stop_learning(service, clock):
    rng = np.random.default_rng(0)
    service.put_articles([one | {"attributes": {"tags": ["all", f"s{n % 2}"]}} for n, one in enumerate(articles(6))])
    users = [{"tags": ["all", f"s{n}"]} for n in range(2)]
    traffic(service, clock, lambda user, item: 0.5 if user == users[int(item.article_id[1:]) % 2] else 0.05, 600, users)
    service.refit()
    offered = [{"id": f"h{n}", "attributes": tags(rng, 256)} for n in range(100)]
    for _ in range(2):
        traffic(service, clock, lambda *_: 0.02, 1, [tags(rng, 1024, 1024)], count=100, articles=offered)
    for job in (service.refresh, service.refit):
        tracemalloc.start()
        try:
            assert job().version
            assert tracemalloc.get_traced_memory()[1] < 100e6
        finally:
            tracemalloc.stop()
        rates = service.predict(users[0])
        assert rates["a0"] > 3 * rates["a1"]
