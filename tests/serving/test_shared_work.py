"""Work that is shared among readers, requests or workers gives what each would have got alone."""

from dataclasses import replace

import numpy as np
import pytest

from recommender.bandit.models.logistic import Logistic
from recommender.bandit.models.shortlist import SHORTLIST
from recommender.bandit.policies import logistic, make_policy
from recommender.bandit.slates import candidate_sets
from recommender.bandit.slates.caps import Caps
from recommender.bandit.slates.chooser import Chooser, Order
from recommender.serving import inline
from recommender.store import versions
from tests.helpers import counts_of, pool_of, sqlite_only, traffic

DRAWN = ["thompson", "interval", "exploit", "sampled_belief"]
USERS = [{}, {"gender": "f"}, {"gender": "m", "device": "x"}, {"gender": "f", "device": "y"}]


def catalogue_of(size):
    return {f"a{n}": {"category": f"c{n % 3}"} for n in range(size)}


def fitted(policy):
    rows = [(user, f"a{n}", 30, (n + len(user)) % 5) for user in USERS for n in range(40)]
    return policy.refit(counts_of(rows, catalogue_of(40)), 0)


@pytest.mark.parametrize("name", [*DRAWN, "linucb", "point_estimate"])
def test_readers_who_are_served_together_have_the_propensities_that_each_has_alone(name):
    policy, pool, rng = make_policy(name), pool_of(catalogue_of(80)), np.random.default_rng(0)
    chooser, caps = Chooser(policy, fitted(policy), pool, 0.1), Caps.of(pool, {"c0": 1})
    orders = [
        Order(
            chooser.candidate_set(np.arange(20)) if n % 7 == 0 else chooser.everything,
            chooser.visitor(USERS[n % 4]),
            1 + n % 3,
            rng.integers(80, size=5).tolist(),
            caps if n % 5 == 0 else None,
            rng.normal(0, 0.1, 80).astype(np.float32) if n % 6 else None,
        )
        for n in range(48)
    ]
    for order, slate in zip(orders, chooser.choose_many(orders, rng), strict=True):
        assert slate.propensities == pytest.approx(chooser.propensities(*order)[range(order.length), slate.columns])


@pytest.mark.parametrize("name", ["thompson", "interval", "linucb", "ucb1"])
def test_exclusions_that_are_struck_from_a_cached_ranking_leave_what_a_new_ranking_would(name, monkeypatch):
    policy, rng = make_policy(name), np.random.default_rng(0)
    chooser = Chooser(policy, fitted(policy), pool_of(catalogue_of(46)), 0.1)
    for visitor in map(chooser.visitor, USERS * 5):
        exclude = chooser.choose(chooser.everything, visitor, int(rng.integers(1, 12)), rng).columns
        struck = chooser.propensities(chooser.everything, visitor, 4, exclude)
        with monkeypatch.context() as patch:
            patch.setattr(candidate_sets, "MOST_DEPTH", 0)
            assert struck == pytest.approx(chooser.propensities(chooser.everything, visitor, 4, exclude))


@pytest.mark.parametrize("name", DRAWN)
@pytest.mark.parametrize("values", [[1, 1, 1], [0, 0, 1], [1, 2, 3]])
def test_a_part_of_a_pool_is_ranked_as_a_pool_of_its_own(name, values):
    policy, catalogue = make_policy(name), catalogue_of(SHORTLIST + 200)
    model, values = fitted(policy), np.resize(values, len(catalogue)).astype(float)
    columns = np.array([1200, 3, 30, 7, 1101, 1104, 1107, 1222, 13])  # the last ones have no evidence, and tie
    whole = Chooser(policy, model, replace(pool_of(catalogue, values), ranked_whole=True), 0.1)
    own = Chooser(policy, model, pool_of({f"a{n}": catalogue[f"a{n}"] for n in columns}, values[columns]), 0.1)
    part = whole.among(columns)
    for visitor in map(own.visitor, USERS):
        tables = [one.propensities(one.everything, visitor, 3, [1]) for one in (own, part)]
        assert tables[1] == pytest.approx(tables[0])
        assert part.slate_rates(visitor, [4, 2]) == pytest.approx(own.slate_rates(visitor, [4, 2]))


@sqlite_only
@pytest.mark.parametrize("policy", ["thompson", "ucb1"])
def test_inline_articles_have_the_same_chances_once_they_recur(open_service, clock, monkeypatch, policy):
    service, rng = open_service(policy=policy, click_window_seconds=0), np.random.default_rng(0)
    articles = [{"id": name, "attributes": one} for name, one in catalogue_of(12).items()]
    articles.append({"id": "a0", "attributes": {"category": "another"}})
    asked = [[articles[n] for n in [*rng.permutation(11)[:4] + 1, -(call % 2)]] for call in range(300)]

    def chances(some):
        answers = service.recommend_many({"user_id": f"u{n}", "articles": one} for n, one in enumerate(some))
        return {(index % 30, one.items[0].article_id): one.items[0] for index, one in enumerate(answers)}

    service.click(one.impression_id for (_, name), one in chances(asked[:30]).items() if name < "a3")
    service.refit()
    monkeypatch.setattr(inline, "CACHED", 80)
    prepared, restock = [], inline.InlineSelectors._restock
    monkeypatch.setattr(inline.InlineSelectors, "_restock", lambda self: prepared.append(restock(self)))
    monkeypatch.setattr(inline, "PATIENCE", 10**6)
    alone = chances(asked[:30] * 5)
    monkeypatch.setattr(inline, "PATIENCE", 1)
    from_stock = chances(asked[:30] * 5)
    assert len(prepared) == 1
    assert len(both := alone.keys() & from_stock.keys()) >= 30
    assert [from_stock[one].propensity for one in both] == pytest.approx([alone[one].propensity for one in both])


def test_a_worker_takes_up_the_draws_that_the_job_made(service, clock, monkeypatch):
    monkeypatch.setattr(logistic, "MANY_COEFFICIENTS", 0)
    service.put_articles({"id": name, "attributes": one} for name, one in catalogue_of(6).items())
    traffic(service, clock, lambda *_: 0.2, 300)
    version = service.refit().version
    with service._database.read() as session:
        served, own = versions.load_to_serve(session, version, Logistic)[0], versions.load(session, version, Logistic)
    articles = own.space.encode(pool_of(catalogue_of(8)))
    for context in range(len(own.space.context.owners)):
        np.testing.assert_allclose(served.draws.pairs(context, articles), own.draws.pairs(context, articles), atol=1e-6)
    assert "covariance" not in vars(served.posterior)
