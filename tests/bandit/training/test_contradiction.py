from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from recommender.bandit.features.counts import Events
from recommender.bandit.training.contradiction import contradiction

ARTICLES = 20  # in the log, and as many others
_rng = np.random.default_rng(0)
# By gender and article. The genders like opposite categories.
UTILITIES = _rng.normal(-3, 0.7, 2 * ARTICLES) + np.outer([0.4, -0.4], np.resize([1, -1], 2 * ARTICLES))


class Site:
    def profiles(self, ids):
        return [{"gender": "fm"[one % 2]} | ({"placement": "footer"} if one > 1 else {}) for one in ids]

    def articles(self, versions):
        return [(f"a{one}", {"category": f"c{one % 2}"}) for one in versions]


def shown(rows=10_000, utilities=UTILITIES, first=0, greed=0.0, seed=1):
    rng = np.random.default_rng(seed)
    gender = rng.integers(2, size=rows)
    article = first + (greed * utilities[gender, first : first + ARTICLES] + rng.gumbel(size=(rows, ARTICLES))).argmax(
        1
    )
    clicked = rng.random(rows) < expit(utilities[gender, article])
    return Events(gender, article, np.ones(rows, int), np.zeros(rows), np.ones(rows), clicked.astype(float))


LOG, FILE = shown(20_000, greed=1, seed=2), shown()
FOOTER = shown(utilities=UTILITIES - 3)
HONEST = {
    "the same site": FILE,
    "a greedy policy": shown(greed=5),
    "other articles": shown(first=ARTICLES, greed=2),
    "a lower season": shown(utilities=UTILITIES - 1.2),
    "a higher season with other favourites": shown(utilities=UTILITIES + _rng.normal(1, 0.3, 2 * ARTICLES)),
    "another placement": replace(FOOTER, profile=FOOTER.profile + 2),
    "a few rows without a click": FILE[FILE.rewards == 0][:100],
    "a few clicks": FILE[FILE.rewards == 1][:10],
}
BAD = {
    "upside down": (replace(FILE, rewards=1 - FILE.rewards), "rows compared"),
    "only the clicks": (FILE[FILE.rewards == 1], "100.0%"),
    "no clicks": (replace(FILE, rewards=0 * FILE.rewards), "0 of 10,000"),
    "most clicks lost": (FOOTER, "rows compared"),
    "one article all clicked": (replace(FILE, rewards=np.maximum(FILE.rewards, FILE.article_version == 3)), "'a3'"),
    "shuffled articles": (replace(FILE, article_version=_rng.permutation(FILE.article_version)), "a model of both"),
    "swapped genders": (replace(FILE, profile=1 - FILE.profile), "tastes by 'gender'"),
    "opposite tastes": (shown(utilities=-6 - UTILITIES), "the opposite of the log's tastes predicts"),
}


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_file_passes(name):
    assert contradiction(HONEST[name], LOG, Site()) is None


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_described(name):
    file, reason = BAD[name]
    assert reason in contradiction(file, LOG, Site())


@pytest.mark.parametrize("file", [FILE, BAD["upside down"][0]])
def test_many_profiles_are_thinned(monkeypatch, file):
    monkeypatch.setattr("recommender.bandit.training.contradiction.MANY_PROFILES", 1)
    monkeypatch.setattr("recommender.bandit.training.contradiction.THINNED_MISSES", 4000)
    assert (contradiction(file, LOG, Site()) is None) == (file is FILE)


def test_a_log_with_few_clicks_judges_nothing():
    assert contradiction(BAD["upside down"][0], LOG[:300], Site()) is None
