"""The outcome model, on sums whose true yields are known."""

import numpy as np
import pytest

from recommender.bandit.features.pool import Pool
from recommender.bandit.outcomes import sums as sums_module
from recommender.bandit.outcomes.model import OutcomeModel, valued
from recommender.bandit.outcomes.sums import Impressions, OutcomeSums, Rises, Sample
from recommender.runtime.clock import HOUR

SECONDS = {"seconds": 1}


def clicks(article, hour, values):
    """Return clicks on one article within an hour, and their outcomes. A value of 0 stands for none."""
    values, ones = np.array(values, float), np.ones(len(values))
    cell = np.full(len(values), article), ones * hour * HOUR, ones
    return Impressions(*cell, ones, ones), [Rises(*cell, values, 0 * ones, ones)]


def summed(parts):
    sums = OutcomeSums.empty(list(SECONDS))
    for _, rises in parts:
        sums = sums.sampling(rises)
    sums = sums.recapped()
    for part in parts:
        sums = sums.added(*part)
    return sums


def pool_of(attributes):
    return Pool([f"a{n}" for n in range(len(attributes))], attributes, np.ones(len(attributes)), np.zeros(0))


def fitted(parts, attributes, fading=np.ones_like):
    def describe(versions):
        return [(f"a{one}", attributes[one]) for one in versions]

    return OutcomeModel.fitted(SECONDS, summed(parts), describe, fading)


def yields(parts, attributes, **options):
    return fitted(parts, attributes, **options).per_click(pool_of(attributes), SECONDS)


def test_busy_articles_get_their_own_means_and_new_ones_those_of_their_attributes():
    rng = np.random.default_rng(0)
    attributes = [{"category": "ab"[n % 2], "tags": [f"t{n % 5}", f"u{n % 3}"]} for n in range(42)]
    means = np.array([20, 100])[np.arange(40) % 2] * rng.lognormal(-0.02, 0.2, 40)
    found = yields([clicks(n, 0, rng.gamma(4, mean / 4, 500)) for n, mean in enumerate(means)], attributes)
    assert found[:40] == pytest.approx(means, rel=0.12)
    assert found[40:] == pytest.approx([20, 100], rel=0.2)


def test_an_article_that_has_nearly_all_the_traffic_is_still_compared_with_the_others():
    parts = [clicks(n, 0, [60] * 100) for n in range(4)]
    parts += [clicks(4, 1, [6] * 2000), *(clicks(n, 1, [60] * 15) for n in range(4))]
    assert yields(parts, [{}] * 5) == pytest.approx([60, 60, 60, 60, 6], rel=0.15)


def test_outcomes_that_have_not_come_yet_or_were_not_sent_are_no_zeros():
    before, since = [clicks(0, 0, [0] * 500)], [clicks(n, 5, [60] * 200) for n in (1, 2)]
    pending = [clicks(1, 30, [0] * 100), clicks(3, 30, [0] * 500)]
    assert yields(before + since + pending, [{}] * 4) == pytest.approx([60] * 4, rel=0.01)
    assert np.ptp(yields(before + since + pending, [{}] * 4)) < 0.01


def test_a_favourites_small_values_do_not_cap_those_of_a_story_that_is_hardly_shown():
    found = yields([clicks(0, 0, [5] * 5000), clicks(1, 0, [60] * 10)], [{}] * 2)
    assert found[1] > 8 * found[0]


def test_a_huge_value_counts_as_a_large_one():
    rng = np.random.default_rng(0)
    parts = [clicks(n, 0, rng.exponential(60, 200)) for n in range(5)]
    assert yields([*parts, clicks(0, 0, [1e12])], [{}] * 5) == pytest.approx(yields(parts, [{}] * 5), rel=0.03)


@pytest.mark.parametrize(("payments", "least", "most"), [(3, 1, 1), (5, 1, 1.5), (100, 5, 1000)])
def test_rare_outcomes_move_the_values_only_once_there_are_enough(payments, least, most):
    attributes = [{"category": "ab"[n % 2], "author": f"w{n}"} for n in range(10)]
    parts = [*(clicks(n, 0, [0] * 300) for n in range(10)), clicks(0, 0, [500] * payments)]
    values = valued(pool_of(attributes), fitted(parts, attributes)).values
    assert least <= values[0] / values[1] <= most


def test_old_evidence_fades():
    parts = [clicks(0, 0, [100] * 900), clicks(1, 0, [20] * 900), clicks(0, 48, [20] * 300), clicks(1, 48, [100] * 300)]
    assert np.argmax(yields(parts, [{}] * 2)) == 0
    assert np.argmax(yields(parts, [{}] * 2, fading=lambda days: 0.2 ** (2 - days))) == 1


def test_a_value_that_rises_adds_up_to_its_capped_last():
    sums, (impressions, [rises]) = summed([clicks(0, 0, [50] * 10)]), clicks(1, 0, [10, 30, 80])
    sums = sums.added(impressions, [rises._replace(previous=np.array([0, 10, 30]))])
    assert sums.totals[:, 1].tolist() == [500, 50]


def test_the_sums_do_not_depend_on_the_order_of_their_parts():
    parts = [clicks(hour % 3, hour, [hour + 1.0] * 2) for hour in range(0, 400, 7)]
    forward, backward = summed(parts), summed(parts[::-1])
    assert forward.hour.tolist() == backward.hour.tolist()
    assert forward.totals == pytest.approx(backward.totals)


@pytest.mark.parametrize(("most", "whole"), [(100, True), (25, False)])
def test_the_sums_are_bounded_and_drop_the_oldest_last_of_all(monkeypatch, most, whole):
    monkeypatch.setattr(sums_module, "MOST_CELLS", most)
    sums = summed([clicks(article, hour, [1, 1]) for hour in range(0, 300, 5) for article in range(5)])
    assert len(sums.hour) <= most
    assert (sums.totals[:, 1].sum() == 600) == whole
    late = sums.added(clicks(0, 0, [])[0], clicks(0, 0, [1])[1])
    assert late.totals[:, 1].sum() - sums.totals[:, 1].sum() == whole


@pytest.mark.parametrize(("count", "cap"), [(3, 0), (4, 1), (10, 7), (1000, 990)])
def test_the_cap_is_a_high_quantile_and_never_the_largest_value(count, cap):
    assert Sample(np.zeros(count), np.zeros(count), np.arange(1.0, count + 1)).cap() == cap
