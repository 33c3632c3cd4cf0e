import re

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from recommender.uplift import analyse, qini_coefficient
from recommender.uplift.curves import Ranking, curves
from tests.uplift.trials import by_plan, trial


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(-3, 9)), min_size=1))
def test_the_curves_follow_their_definition_whatever_the_order_of_ties(rows):
    scores, treated, outcomes = map(np.array, zip(*rows, strict=True))
    qini, uplift, _ = Ranking(scores, treated, outcomes).heights()
    for index, least in enumerate(sorted(set(scores), reverse=True)):
        ones, others = (outcomes[(scores >= least) & arm] for arm in (treated, ~treated))
        lift = ones.mean() - others.mean() if len(ones) and len(others) else 0
        assert (qini[index], uplift[index]) == pytest.approx((lift * len(ones), lift * (len(ones) + len(others))))
    assume(abs(qini[-1]) > 1e-9)
    assert qini_coefficient(np.zeros(len(rows)), treated, outcomes) == pytest.approx(0)


def test_a_perfect_order_when_half_respond():
    responds, treated = np.arange(400) < 200, np.arange(400) % 2 == 0
    assert qini_coefficient(responds * 1.0, treated, responds & treated) == pytest.approx(0.25)


def test_the_curves_intervals_cover_the_truth_and_no_more():
    covered = []
    for seed in range(60):
        _, treated, outcomes, effects = trial(600, lambda columns: 1.0 + (np.arange(600) < 300), seed)
        found = curves(effects, treated, outcomes, np.random.default_rng(seed))
        truths = {found.points[0].uplift: 600, found.points[1].qini: 450, found.qini_coefficient: 1 / 12}
        covered += [one.low < truth < one.high for one, truth in truths.items()]
    assert 0.9 < np.mean(covered) < 0.99


@pytest.mark.parametrize(("effect", "verdict"), [(0, "none"), (1, "uniform")])
def test_no_segments_are_found_where_there_are_none(effect, verdict):
    reports = [analyse(*trial(380, lambda _: effect, seed)[:3], "linear").report for seed in range(50)]
    assert sum(report.verdict == verdict and not report.segments for report in reports) >= 47
    assert 0.35 < np.mean([report.p_varies for report in reports]) < 0.65


def test_the_default_gives_scores_near_zero_without_an_effect():
    columns, treated, outcomes, _ = trial(1000, lambda _: 0)
    report, model = analyse(columns, treated, outcomes)
    assert (report.verdict, report.held_out.qini_coefficient) == ("none", None)
    assert np.abs(model.score(columns)).mean() < 0.1


def test_winners_and_losers_are_found_though_they_cancel_out():
    def effect(columns):
        return np.where(columns["age"] > 50, by_plan(columns) * 2, 0)

    report = analyse(*trial(6000, effect)[:3], "tree").report
    first, *_, last = report.segments
    assert report.verdict == "varies"
    assert report.held_out.qini_area.low > 0
    assert sum(segment.share for segment in report.segments) == pytest.approx(1)
    for segment, plan, finding, truth in ((first, "gold", "gains", 2), (last, "trial", "loses", -2)):
        assert re.fullmatch(rf"plan is '{plan}' and age > 5[0-5]", segment.rule)
        assert segment.finding == finding
        assert segment.effect.low < truth < segment.effect.high < segment.effect.low + 1
