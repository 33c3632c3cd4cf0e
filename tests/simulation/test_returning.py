from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from recommender.bandit.features.pool import Pool
from recommender.errors import InvalidInput
from recommender.simulation import make_site
from recommender.simulation.comparing import compare, play, run
from recommender.simulation.site import Site, Tick

SMALL = {"requests": 600, "per_tick": 200, "readers": 160, "live": 32, "life_hours": 0, "topics": 8}


class TwoArticles(Site, frozen=True, kw_only=True):
    """One reader comes three times, and views the second article elsewhere before the last visit."""

    requests: int = 3

    def ticks(self, rng):
        pool, one = Pool(["first", "second"], [{}, {}], np.ones(2), np.zeros(2)), np.zeros(1, int)
        for views in ([], [], [(0, "second")]):
            yield Tick(0, pool, one, np.array([[1, 0.25]]), readers=one, views=views)


def test_histories_earn_more_clicks():
    site = make_site("returning", SMALL | {"views": 3, "habit": 3, "taste": 0, "quality": 0, "ctr": 0.01})
    known, unknown = (play(site, "thompson", options, seed=1) for options in ({}, {"reader_history": 0}))
    assert known.clicks > 1.2 * unknown.clicks  # with signals that are blind to reads, the ratio is about 1


def test_regret_is_against_the_best_article_that_is_unread():
    stubborn = SimpleNamespace(choose=lambda tick, count: np.zeros((1, 1), int), learn=lambda *_: None)
    played = run(TwoArticles(), lambda rng: stubborn, seed=1)
    assert (played.clicks, played.regret.tolist()) == (1, [0, 0.25, 0.25])
    assert played.random_clicks == 0.625 + 0.25


def test_a_click_is_not_offered_again_even_without_histories():
    site = make_site("returning", SMALL | {"readers": 200, "views": 0, "live": 4, "count": 1, "ctr": 0.9})
    played = play(site, "uniform", {"reader_history": 0}, seed=1)
    assert played.clicks == pytest.approx(played.random_clicks, rel=0.03)


def test_some_readers_come_often_some_once_and_page_views_change_no_request():
    def ticks(views):
        options = {"requests": 4000, "per_tick": 100, "readers": 1000, "views": views}
        return list(make_site("returning", options).ticks(np.random.default_rng(0)))

    viewing, clicking = ticks(0.5), ticks(0)
    assert all(len(set(tick.readers)) == len(tick.readers) for tick in viewing)
    visits = Counter(np.concatenate([tick.readers for tick in viewing]).tolist())
    strangers = [count for reader, count in visits.items() if reader >= 1000]
    assert (max(strangers), len(strangers)) == (1, pytest.approx(800, rel=0.1))
    assert max(visits.values()) > 15
    assert sum(len(tick.views) for tick in viewing) == pytest.approx(2000, rel=0.1)
    assert not any(tick.views for tick in clicking)
    assert np.array_equal(viewing[-1].rates, clicking[-1].rates)


@pytest.mark.parametrize("value", ["-1", "false", "none"])
def test_a_bad_reader_history_is_refused(value):
    with pytest.raises(InvalidInput, match="whole number"):
        compare(make_site("returning"), [f"thompson:reader_history={value}"], [1])
