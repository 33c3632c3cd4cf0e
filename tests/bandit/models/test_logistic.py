import copy
import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit

from recommender import BrokenModel
from recommender.bandit.features.attributes import canonical
from recommender.bandit.models import codec, covariance, design, fitting
from recommender.bandit.models.base import Ageing
from recommender.bandit.models.drawn_utilities import DrawnUtilities
from recommender.bandit.models.logistic import OFFSET, Logistic, LogisticScorer
from tests.helpers import counts_of, pool_of

CATALOGUE = {f"a{n}": {"category": f"c{n % 3}", "colour": f"k{n % 4}"} for n in range(12)}
USERS = [{"gender": gender, "device": device} for gender, device in itertools.product("fm", "xyz")]


def truth(user, name):
    number = int(name[1:])
    return expit(-3 + np.sin(number) / 3 + (0.8 if (user["gender"] == "f") == (number % 3 == 0) else -0.4))


def sample(impressions, seed=0):
    rng = np.random.default_rng(seed)
    return [
        (user, name, impressions, rng.binomial(impressions, truth(user, name))) for user in USERS for name in CATALOGUE
    ]


def fitted(rows, crosses=True):
    return Logistic.fit(counts_of(rows, CATALOGUE), crosses, seed=1)


def rates(model, user, catalogue=CATALOGUE):
    return LogisticScorer(model, pool_of(catalogue)).click_rates(model.space.context.encode(canonical(user)))


def textbook(model, rows):
    """The design matrix written out, with the mode and the inverse Hessian found by general-purpose code."""
    space, named = model.space, []
    for user, name, *_ in rows:
        contexts = [0, *space.context.encode(user)]
        features = [(one, space.article.owners[one]) for one in (0, *space.article.encode(CATALOGUE[name]))] + [
            (name, 1)
        ]
        named.append(
            {
                (one, other): model.posterior.variances[space.context.owners[one], group]
                for one in contexts
                for other, group in features
            }
        )
    prior = {key: variance for row in named for key, variance in row.items()}
    x, precision = np.array([[key in row for key in prior] for row in named], float), 1 / np.array(list(prior.values()))
    shown, clicks = np.array([row[2:] for row in rows]).T

    def objective(theta):
        z = x @ theta + OFFSET
        return shown @ np.logaddexp(0, z) - clicks @ z + precision @ theta**2 / 2, x.T @ (
            shown * expit(z) - clicks
        ) + precision * theta

    rate = expit(x @ minimize(objective, np.zeros(len(prior)), jac=True, tol=1e-10).x + OFFSET)
    return rate, x @ np.linalg.solve(x.T * (shown * rate * (1 - rate)) @ x + np.diag(precision), x.T)


def drawn_covariance(model, seeds=40):
    draws = []
    for seed in range(seeds):
        scorer = LogisticScorer(Logistic(model.posterior, True, seed), pool_of(CATALOGUE))
        utilities = DrawnUtilities(scorer, np.arange(len(CATALOGUE)))
        draws.append(np.hstack([utilities.deviations(model.space.context.encode(user)) for user in USERS]))
    return np.cov(np.vstack(draws).T)


def test_the_mean_and_the_draws_are_those_of_the_laplace_posterior():
    rows = sample(200)
    model = fitted(rows)
    rate, exact = textbook(model, rows)
    np.testing.assert_allclose(np.concatenate([rates(model, user) for user in USERS]), rate, rtol=2e-3)
    drawn = drawn_covariance(model)
    np.testing.assert_allclose(np.diag(drawn), np.diag(exact), rtol=0.12)
    assert np.abs(drawn - exact).max() < 0.12 * exact.max()


def test_shown_articles_keep_honest_uncertainty_with_almost_no_dense_block(monkeypatch):
    monkeypatch.setattr(covariance, "MOST_DENSE", 2)
    rows = sample(5000)
    model = fitted(rows)
    ratio = np.sqrt(np.diag(drawn_covariance(model)) / np.diag(textbook(model, rows)[1]))
    assert 0.9 < ratio.min() <= ratio.max() < 1.35


def test_marginal_variances_match_the_inverse():
    inverse = fitted(sample(200)).posterior.covariance
    size = len(inverse.diagonal) + inverse.blocks.size
    exact = [inverse.solve(unit)[index] for index, unit in enumerate(np.eye(size))]
    np.testing.assert_allclose(inverse.variances(np.random.default_rng(0), draws=2000), exact, rtol=0.05)


@pytest.mark.parametrize("room", [None, 60])
def test_refreshes_agree_with_a_refit(monkeypatch, room):
    if room:  # so little that most pairs are outside their block, and some are folded away
        monkeypatch.setattr(fitting, "MOST_COUPLED", room // 2)
        monkeypatch.setattr(fitting, "MOST_PAIRS", room)
        monkeypatch.setattr(fitting, "MOST_SHARED", 46)
    parts = [sample(1000, seed) for seed in range(5)]
    model = fitted(parts[0])
    for part in parts[1:]:
        model = model.updated(counts_of(part, CATALOGUE, copy.deepcopy(model.space)), Ageing(), seed=1)
        model = codec.load(codec.dump(model), Logistic)
    assert len(model.posterior.pairs) == (room or 72)
    assert np.isfinite(drawn_covariance(model, seeds=1)).all()
    monkeypatch.undo()
    whole = fitted([row for part in parts for row in part])
    for user in USERS:
        np.testing.assert_allclose(rates(model, user), rates(whole, user), rtol=0.2 if room else 0.04)


def test_groups_without_signal_fade_and_the_one_with_signal_grows():
    deviations = fitted(sample(20_000)).summary()["prior_deviations"]
    assert deviations["gender x category"] > 0.35
    assert deviations["device x article"] < 0.05
    assert deviations["device x article"] < deviations["gender x article"] < 0.06  # gender matters elsewhere


def test_only_crosses_give_readers_different_articles():
    best = {
        crosses: {rates(fitted(sample(2000), crosses), user).argmax() % 3 for user in USERS}
        for crosses in (True, False)
    }
    assert len(best[True]) > 1
    assert len(best[False]) == 1


def test_a_new_article_starts_from_its_attributes_and_is_less_certain():
    model, catalogue = (
        fitted(sample(5000)),
        {"a0": CATALOGUE["a0"], "x": {"category": "c0"}, "y": {"category": "c1"}, "z": {"category": "new"}},
    )
    _, liked, disliked, unknown = rates(model, USERS[0], catalogue)
    assert liked > 1.3 * unknown > 1.3 * disliked
    utilities = DrawnUtilities(LogisticScorer(model, pool_of(catalogue)), np.arange(4))
    seen, known_category, *_ = utilities.deviations(model.space.context.encode(USERS[0])).std(axis=0)
    assert known_category > 3 * seen


def test_position_and_age_effects_are_recovered():
    def utility(position, age):
        return -2 - 0.5 * (position - 1) - (age > 0)

    cells = itertools.product(list(CATALOGUE)[:3], (1, 2, 3), (0, 86_400))
    model = fitted(
        [({}, name, 1e6, 1e6 * expit(utility(position, age)), position, age) for name, position, age in cells]
    )
    pool = pool_of({"a0": CATALOGUE["a0"], "a1": CATALOGUE["a1"]})
    pool.age_seconds[1] = 86_400
    scorer = LogisticScorer(model, pool)
    for column, position in itertools.product((0, 1), (1, 2, 3)):
        assert logit(scorer.slate_rates((), [column] * position)[-1]) == pytest.approx(
            utility(position, column), abs=0.01
        )
    assert scorer.slate_rates((), [0] * 9)[-1] == pytest.approx(scorer.slate_rates((), [0] * 3)[-1])


def test_a_late_click_gives_what_a_timely_one_would():
    before = fitted(sample(500))
    timely, late = before, before
    timely = timely.updated(counts_of([(USERS[0], "a1", 100, 9)], CATALOGUE, copy.deepcopy(before.space)), Ageing(), 1)
    for row in [(USERS[0], "a1", 100, 0), (USERS[0], "a1", 0, 9)]:
        late = late.updated(counts_of([row], CATALOGUE, copy.deepcopy(before.space)), Ageing(), 1)
    np.testing.assert_allclose(rates(late, USERS[0]), rates(timely, USERS[0]), rtol=0.005)


def test_a_first_click_after_old_evidence_has_faded_a_thousand_times():
    model = fitted([({}, "a0", 1000, 30)])
    for _ in range(1000):
        model.posterior.curvature = model.posterior.curvature / 2
    model = model.updated(counts_of([({}, "a1", 1, 1)], CATALOGUE, model.space), Ageing(1000, 0.5**1000), 1)
    old, new = rates(model, {})[:2]
    assert 0 < old < new < 1


def test_draws_for_an_article_do_not_depend_on_the_rest_of_the_pool():
    model = fitted(sample(50))
    visitor, late = model.space.context.encode(USERS[0]), {"late": {"category": "c1"}}

    def last(catalogue):
        scorer = LogisticScorer(codec.load(codec.dump(model), Logistic), pool_of(catalogue))
        return DrawnUtilities(scorer, np.arange(len(catalogue))).deviations(visitor)[:, -1]

    np.testing.assert_allclose(last(late), last(CATALOGUE | late), atol=1e-6)


def test_damage_and_numbers_that_are_not_finite_are_refused():
    model = fitted(sample(10))
    stored = codec.dump(model)
    with pytest.raises(BrokenModel):
        codec.load(stored[:-1] + bytes([stored[-1] ^ 1]), Logistic)
    model.posterior.own_mean[0] = np.nan
    with pytest.raises(BrokenModel):
        codec.dump(model)


@pytest.mark.parametrize("width", [4, 100_000])
def test_keys_are_numbered_alike_by_grid_and_by_sorting(width):
    keys, index = design.number(design.key(np.array([1]), 2), np.array([2, 0, 2]), np.array([width, 1, width]))
    assert keys.tolist() == [1, 2**32 + 2, 2**33 + width]
    assert index.tolist() == [2, 0, 2]
