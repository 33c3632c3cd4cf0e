"""The default policy where readers differ in many ways, and where little is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from recommender.bandit.models.base import Pace
from recommender.bandit.policies import make_policy
from recommender.bandit.policies.thompson import UtilityBelief
from recommender.bandit.slates.chooser import Chooser
from tests.helpers import counts_of, pool_of


@pytest.mark.parametrize("mean", [-7.0, -3.0, 0.0, 2.0])
@pytest.mark.parametrize("variance", [0.0, 0.3, 2.0, 12.0])
def test_the_centre_has_the_posteriors_average_click_rate(mean, variance):
    points, weights = np.polynomial.hermite_e.hermegauss(120)
    wanted = logit(expit(mean + np.sqrt(variance) * points) @ weights / weights.sum())
    centre, _ = UtilityBelief(np.array([mean + 3]), np.array([variance]), np.zeros(1), 0, -3.0).averaged()
    assert centre[0] - 3 == pytest.approx(wanted, abs=0.15 * abs(wanted - mean) + 0.02 * variance + 1e-9)


def test_others_teach_all_about_a_new_article_and_little_about_a_taste():
    def likeness(evidence, traits):
        return UtilityBelief(np.zeros(1), np.full(1, 0.5), np.full(1, evidence), traits, 0.0).likeness()[0]

    assert likeness(0, 30) == likeness(1.9, 30) == 1
    assert likeness(1e6, 30) == pytest.approx(1 / 30, rel=1e-3)
    assert likeness(1e6, 30) < likeness(10, 30) < 1


def test_an_article_whose_first_impressions_failed_is_shown_to_readers_unlike_those():
    rng = np.random.default_rng(0)
    kinds = rng.integers(2, size=(4, 40))

    def reader(kind):
        return {f"trait_{n}": f"level_{one}" for n, one in enumerate(kinds[kind] ^ (rng.random(40) < 0.15))}

    rows = [(reader(kind), f"a{a}", 1, int(kind == a)) for a in range(3) for kind in range(4) for _ in range(6)]
    rows += [(reader(kind), "a3", 1, 0) for kind in range(3) for _ in range(3)]
    policy = make_policy("thompson")
    model = policy.paced(policy.refit(counts_of(rows), 0), Pace(60, 50))
    chooser = Chooser(policy, model, pool_of({f"a{n}": {} for n in range(4)}), uniform_share=0)
    shares = [
        np.mean([chooser.propensities(chooser.everything, chooser.visitor(reader(kind)), 1)[0] for _ in range(20)], 0)
        for kind in range(4)
    ]
    assert np.diag(shares)[:3].min() > 0.9
    assert max(one[3] for one in shares[:3]) < 0.01
    assert shares[3][3] > 0.06


def test_articles_that_are_all_worth_nothing_rank_by_their_click_rate():
    policy = make_policy("thompson")
    model = policy.refit(counts_of([({}, f"a{n}", 5000, 100 * (n + 1)) for n in range(3)]), 0)
    pool = replace(pool_of({f"a{n}": {} for n in range(3)}), values=np.zeros(3))
    chooser = Chooser(policy, model, pool, uniform_share=0)
    assert chooser.propensities(chooser.everything, (), 3).tolist() == [[0, 0, 1], [0, 1, 0], [1, 0, 0]]
