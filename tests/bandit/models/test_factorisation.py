import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recommender.bandit.features.crossing import Crossing
from recommender.bandit.models import priors
from recommender.bandit.models.factorisation import Machine, Objective, all_pairs
from recommender.bandit.models.logistic import OFFSET
from tests.helpers import counts_of, sqlite_only


@given(st.integers(0, 10**6), st.integers(1, 9), st.integers(1, 9), st.integers(1, 4))
def test_all_pairs_equals_the_brute_force_sum(seed, profiles, articles, rank):
    rng = np.random.default_rng(seed)
    p, q, u, v = (
        rng.normal(size=shape) for shape in ((profiles, rank), (articles, rank), (profiles, 2), (articles, 2))
    )
    weights, gaps = rng.random(profiles), p @ q.T - u @ v.T
    total, (by_p, by_q) = all_pairs((p, q), (u, v), weights)
    assert total == pytest.approx(weights @ (gaps**2).sum(axis=1) / 2)
    np.testing.assert_allclose(by_p, weights[:, None] * gaps @ q, atol=1e-9)
    np.testing.assert_allclose(by_q, (weights[:, None] * gaps).T @ p, atol=1e-9)


def test_the_objective_and_its_gradient_are_the_papers():
    rng = np.random.default_rng(0)
    rows = [
        ({"reader": f"r{n}", "gender": "fm"[n % 2]}, f"a{(7 * n + k) % 60}", 1, n % 3 == k)
        for n in range(60)
        for k in range(2)
    ]
    counts = counts_of(rows, {f"a{n}": {"category": f"c{n % 3}"} for n in range(60)})
    machine = Machine(counts, priors.STARTING_VARIANCES[priors.kinds(counts.space, True, Crossing())])
    at, other, step = (rng.normal(0, 0.3, len(machine.start(rng))) for _ in range(3))
    objective = Objective(counts, np.zeros(len(counts)), 0.1, machine.sides(other), np.ones(60))

    scores, imputed = (p @ q.T for p, q in (machine.sides(at), machine.sides(other)))
    unseen = np.ones(scores.shape, bool)
    unseen[counts.profile, counts.article] = False
    signed = (2 * counts.rewards - 1) * (scores[counts.profile, counts.article] + OFFSET)
    assert objective(machine.sides(at))[0] == pytest.approx(
        np.log1p(np.exp(-signed)).sum() + 0.05 * ((scores - imputed)[unseen] ** 2).sum()
    )
    ahead, behind = (machine.evaluate(at + sign * 1e-6 * step, objective)[0] for sign in (1, -1))
    assert machine.evaluate(at, objective)[1] @ step == pytest.approx((ahead - behind) / 2e-6, rel=1e-5)


@sqlite_only
@pytest.mark.parametrize("imputation", ["average", "article", "model"])
def test_a_debiased_refit_is_closer_to_the_truth_and_is_served_and_refreshed(open_service, clock, tmp_path, imputation):
    # The old ranker knew something about readers that the log does not, and showed each article to those who want it.
    rng, truth = np.random.default_rng(0), np.linspace(0.03, 0.2, 12)
    random = np.arange(16_000) % 8 == 0
    shown = np.where(random, rng.integers(12, size=len(random)), rng.integers(4, size=len(random)))
    clicks = rng.random(len(random)) < truth[shown] + 0.3 * ~random
    rows = (f"{1_700_000_000 + n},a{shown[n]},{clicks[n]},{random[n]},g{n % 3}" for n in range(len(random)))
    (tmp_path / "log.csv").write_text("\n".join(["shown_at,article_id,clicked,is_uniform,gender", *rows]))
    plain, debiased = open_service(), open_service(imputation=imputation)
    plain.put_articles({"id": f"a{n}"} for n in range(12))
    plain.import_log(tmp_path / "log.csv")

    def error(service):
        return np.abs([service.predict({"gender": "g1"})[f"a{n}"] for n in range(12)] - truth).mean()

    plain.refit()
    before = error(plain)
    debiased.refit()
    assert (after := error(debiased)) < 0.7 * before
    assert debiased.describe_model()[1]["omega"] > 0
    plain.put_articles([{"id": "new", "attributes": {"category": "new"}}])
    plain.recommend_many({"user_id": f"u{n}", "user": {"device": "new"}, "count": 13} for n in range(3))
    clock.advance(hours=1)
    assert plain.refresh().kind == "refresh"
    assert error(plain) == pytest.approx(after, abs=0.01)


@sqlite_only
def test_without_random_slates_the_refit_is_plain_and_says_so(open_service):
    assert "not debiased" in str(open_service(imputation="average").refit())
