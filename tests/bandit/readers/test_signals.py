"""The signals, from what articles say and who read them to the weights that a fit gives them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import expit

from recommender.bandit.features.counts import Events, Tally
from recommender.bandit.features.space import FeatureSpace
from recommender.bandit.models import codec
from recommender.bandit.models.base import Ageing
from recommender.bandit.policies import POLICIES, make_policy
from recommender.bandit.readers import signals
from recommender.bandit.readers.content import ContentEncoder, Description
from recommender.bandit.readers.history import History, article_key, article_keys
from recommender.bandit.readers.matching import Matcher, crowd_signals
from recommender.bandit.readers.readership import LiveArticles, Readership, Reads
from recommender.bandit.readers.signals import SIGNALS, TERMS
from recommender.bandit.readers.trending import trends
from recommender.bandit.slates.chooser import Chooser, Order
from recommender.bandit.slates.layout import Layout
from tests.helpers import counts_of, laid_out, pool_of

STEPS, BELOW = np.array([(one.step, one.below) for one in SIGNALS]).T


def described(name, title="", embedding=None):
    return Description(article_key(name), 1, title, "", {}, embedding)


def site(count=60, groups=3, readers=300, seed=0):
    """Articles in groups that only their readers tell apart, with a few shared words and an embedding each."""
    rng, names = np.random.default_rng(seed), [f"a{n}" for n in range(count)]
    texts = {one: described(one, " ".join(f"w{n}" for n in rng.choice(30, 5)), rng.normal(size=4)) for one in names}
    reader = np.repeat(np.arange(readers), 6)
    article = np.concatenate(
        [rng.choice(count // groups, 6, replace=False) * groups + n % groups for n in range(readers)]
    )
    keys = article_keys(names)
    reads = Reads(
        reader, keys[article], rng.random(len(reader)) * 9e4, 0 * reader, dict(zip(keys.tolist(), names, strict=True))
    )
    return (
        LiveArticles(names, article_keys(names), np.ones(count, int), np.zeros(count), 9e4),
        reads,
        lambda ids: [texts[one] for one in ids],
    )


def history(reads=(), ignored=(), related_to=None):
    return History(article_keys(reads), article_keys(ignored), article_key(related_to) if related_to else 0)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(arrays(np.float32, (3, len(SIGNALS)), elements=st.floats(-20, 20, width=32)))
def test_a_code_holds_each_signal_to_half_a_step(values):
    codes = signals.packed(values)
    assert (codes >= 0).all()
    assert (np.abs(signals.unpacked(codes) - values.clip(-BELOW * STEPS, (31 - BELOW) * STEPS)) <= 0.501 * STEPS).all()


def test_stored_numbers_keep_their_meaning():
    assert signals.packed(np.zeros((1, len(SIGNALS)))).tolist() == [0]
    assert signals.unpacked(np.array([31 + (6 << 25)]))[0, [signals.TEXT, signals.IGNORED]] == pytest.approx(
        [-0.16, np.log(2)]
    )


@pytest.mark.parametrize(
    "titles",
    [
        ("Cyclists climb the mountain stage", "A cyclist wins in the mountains", "The bread rises in the oven"),
        ("Велогонщики прошли горный этап", "Велогонщик выиграл горные этапы", "Хлеб поднимается в духовке"),
        ("自行车选手赢得山地赛段", "山地自行车比赛今天开始", "烤箱里的面包做好了"),
        ("自転車レースの山岳ステージ", "山岳で自転車選手が優勝", "オーブンでパンを焼く"),
        ("นักปั่นจักรยานชนะการแข่งขัน", "การแข่งขันจักรยานเริ่มแล้ว", "อบขนมปังในเตา"),
        ("साइकिल दौड़ का पहाड़ी चरण", "पहाड़ी चरण में साइकिल चालक", "ओवन से ताज़ी रोटी"),
        ("<p class='x'>CYCLING &amp; hills</p>", "Cycling: hills!", "<p class='x'>Bread &amp; butter</p>"),
    ],
)
def test_stories_on_one_subject_are_alike_in_any_script(titles):
    articles = [described(f"a{n}", title) for n, title in enumerate(titles)]
    first, same, other = ContentEncoder.fit(articles)(articles)
    assert first @ same > first @ other + 0.1


@pytest.mark.parametrize("length", [3, 300])
def test_embeddings_keep_their_neighbours_whatever_their_scale_and_common_part(length):
    rng = np.random.default_rng(0)
    topics = 3 * np.eye(length)[:3] + 5
    rows = (topics[np.arange(90) % 3] + rng.normal(0, 0.3 / length**0.5, (90, length))) * 10.0 ** rng.integers(
        -30, 30, (90, 1)
    )
    articles = [described(f"a{n}", embedding=row.astype(np.float32)) for n, row in enumerate(rows)]
    vectors = ContentEncoder.fit(articles[:80])(articles)
    assert (np.argsort(-vectors[80:] @ vectors[:80].T)[:, :20] % 3 == np.arange(80, 90)[:, None] % 3).all()


@pytest.mark.parametrize("whole", [True, False])
def test_a_new_article_is_placed_by_its_first_readers(whole):
    live, reads, describe = site()
    old = reads.article != article_key("a0")
    before = Readership.fit(live, Reads(*(one[old] for one in reads[:4]), reads.ids), describe)
    after = codec.load(codec.dump(before.refreshed(live, reads, describe, whole)), Readership)
    fan, other = Matcher(after, pool_of({key: {} for key in live.ids})).matches(
        [history(["a3", "a6"]), history(["a1", "a4"])]
    )
    gap = fan.values([0])[0] - other.values([0])[0]
    assert gap[signals.TOGETHER] > 0.5
    assert gap[signals.AUDIENCE] > 0.5


def test_trends_compare_rates_and_not_totals():
    # Article 0 has had 10 views an hour for two days, article 1 as many for two hours, and 2 has just taken off.
    hours = [np.arange(0, 48, 0.1), np.arange(46, 48, 0.1), np.append(np.arange(0, 47, 0.5), np.arange(47, 48, 0.02))]
    article, born = np.repeat(np.arange(3), list(map(len, hours))), np.array([0, 46, 0, 48]) * 3600.0
    lately, rising = trends(article, np.concatenate(hours) * 3600, born, 48 * 3600).T
    assert lately[0] == pytest.approx(lately[1], abs=0.15)
    assert lately[2] < lately[0] - 0.8
    assert rising[2] > max(rising[:2]) + 1
    assert abs(lately[3]) < 0.15  # it is too new to tell
    assert np.abs(trends(article, np.concatenate(hours) * 3600, born, 700 * 86_400)).max() < 1e-6


def test_the_shift_is_the_weighted_sum_of_the_signals_that_are_logged():
    live, reads, describe = site()
    readership, pool = Readership.fit(live, reads, describe), pool_of({key: {} for key in live.ids})
    weights = np.random.default_rng(0).normal(size=TERMS).astype(np.float32)
    histories = [
        history(["a1", "a4", "gone"], ["a2", "a2", "a7"], "a5"),
        history(ignored=["a3"]),
        history(related_to="a0"),
    ]
    for match in Matcher(readership, pool).matches(histories * 12):
        values = match.values(list(range(len(pool))))
        length = values[:, signals.LENGTH, None]
        expected = np.hstack([values, values * signals.experience(length), length > 0]) @ weights
        crowd = crowd_signals(readership, pool) @ weights[: len(SIGNALS)]
        assert match.shift(weights) + crowd == pytest.approx(expected, abs=1e-4)


def evidence(rng, space, weights_by_placement, size=20_000):
    """Counts in which the text signal has a weight for each placement, and no other signal matters."""
    values = np.zeros((size, len(SIGNALS)), np.float32)
    values[:, [signals.TEXT, signals.TOGETHER]] = rng.normal(0, 0.8, (size, 2))
    codes, profile, names = signals.packed(values), rng.integers(2, size=size), list(weights_by_placement)
    article = rng.integers(5, size=size)
    slope = np.array(list(weights_by_placement.values()))[profile]
    clicks = rng.random(size) < expit(-2 + 0.2 * article + slope * signals.unpacked(codes)[:, signals.TEXT])
    tally = Tally(
        space, lambda ids: [{"placement": names[one]} for one in ids], lambda ids: [(f"a{n}", {}) for n in ids]
    )
    tally.add(Events(profile, article, np.ones(size), np.zeros(size), np.ones(size), clicks * 1.0, codes))
    return tally.counts()


@pytest.mark.parametrize("name", ["thompson", "linucb", "linucb_hybrid"])
@pytest.mark.parametrize("refreshes", [0, 4])
def test_a_fit_finds_each_placement_s_weights_and_drops_a_signal_that_says_nothing(name, refreshes):
    rng, policy, truth = np.random.default_rng(1), make_policy(name), {"home": 1.2, "mail": 0.0}
    model = policy.refit(evidence(rng, FeatureSpace(), truth, 20_000 // (1 + refreshes)), 0)
    for _ in range(refreshes):
        model = policy.refresh(model, evidence(rng, model.space.copy(), truth, 4000), Ageing(), 0)
    effects = policy.scorer(codec.load(codec.dump(model), type(model)), pool_of({"a0": {}})).effects
    scale = 1 if name == "thompson" else model.totals.deviation**2
    for placement, slope in truth.items():
        weights = effects.weights(model.space.context.encode({"placement": placement})) / scale
        assert weights[[signals.TEXT, signals.TOGETHER]] == pytest.approx([slope, 0], abs=0.2)


@pytest.mark.parametrize("name", POLICIES)
@pytest.mark.parametrize("ruled", [False, True])
def test_propensities_stay_exact_for_a_reader_with_a_history(name, ruled):
    live, reads, describe = site()
    catalogue = {one: {"category": "sport" if n % 3 == 0 else "news"} for n, one in enumerate(live.ids)}
    policy, readership, pool = make_policy(name), Readership.fit(live, reads, describe), pool_of(catalogue)
    model = policy.refit(counts_of([({}, one, 20, n % 4) for n, one in enumerate(live.ids[:50])], catalogue), 0)
    chooser = Chooser(policy, model, replace(pool, signals=crowd_signals(readership, pool)), 0.2)
    [match] = Matcher(readership, pool).matches([history(["a0", "a3", "a6"], ["a9"])])
    layout, rng = Layout(pool, {"sport": 1} if ruled else {}), np.random.default_rng(0)
    asked = chooser, chooser.candidate_set(np.arange(55)), (), 3
    rest = match.withheld, [(2, "a1")] * ruled, chooser.shift((), match)
    table, shown = layout.propensities(*asked, *rest), np.zeros((3, len(pool)))
    for _ in range(300):
        slate = laid_out(layout, chooser, Order(*asked[1:], rest[0], shift=rest[2]), rest[1], rng)
        assert slate.propensities == pytest.approx(table[range(3), slate.columns])
        assert not ruled or sum(column % 3 == 0 for column in slate.columns) <= 1
        shown[range(3), slate.columns] += 1 / 300
    assert table.sum(axis=1) == pytest.approx(1)
    assert not table[:, [0, 3, 6, *range(55, 60)]].any()
    assert shown == pytest.approx(table, abs=0.1)


@pytest.mark.parametrize("name", ["thompson", "linucb", "point_estimate"])
def test_an_article_far_off_a_large_pool_s_shortlist_reaches_the_reader_that_it_suits(name):
    catalogue, policy = {f"a{n}": {} for n in range(1500)}, make_policy(name)
    model = policy.refit(counts_of([({"gender": "f"}, one, 200, 4 if one == "a7" else 10) for one in catalogue]), 0)
    chooser, shift = Chooser(policy, model, pool_of(catalogue), 0), np.zeros(1500, np.float32)
    shift[7] = 2
    visitor = chooser.visitor({"gender": "f"})
    assert chooser.propensities(chooser.everything, visitor, 1)[0, 7] == 0
    assert chooser.propensities(chooser.everything, visitor, 1, shift=shift)[0, 7] == pytest.approx(1)
