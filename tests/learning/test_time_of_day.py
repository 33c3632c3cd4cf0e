import numpy as np
import pytest
from scipy.special import expit, logit

from recommender.bandit.features.counts import Events
from recommender.bandit.features.swing import Swing
from tests.helpers import sqlite_only

CURVE = 0.6 * np.sin(np.arange(24) * np.pi / 12)


def swing_of(level, days=5, seed=0):
    """Articles live for six hours, and `level` gives what each hour since the start adds."""
    rng = np.random.default_rng(seed)
    hours = np.repeat(np.arange(24 * days), 600)
    article, ones = hours + rng.integers(6, size=len(hours)), np.ones(len(hours))
    clicked = rng.random(len(hours)) < expit(rng.normal(-2.5, 0.4, hours.max() + 6)[article] + level(hours))
    return Swing.of(Events(0 * hours, article, ones, 0 * ones, ones, clicked * ones), (hours + 0.5) / 24)


def test_the_swing_is_told_from_the_articles_that_were_live():
    assert swing_of(lambda hours: CURVE[hours % 24]).log_odds == pytest.approx(CURVE, abs=0.15)


@pytest.mark.parametrize("quiet", [[], range(35, 42), range(9)])
def test_what_does_not_repeat_each_day_is_no_swing(quiet):
    assert np.abs(swing_of(lambda hours: -1.0 * np.isin(hours, quiet)).log_odds or 0).max() < 0.1


@sqlite_only
def test_equal_articles_are_rated_alike_whether_they_ran_by_day_or_by_night(service, clock, sql, tmp_path):
    service.put_articles([{"id": name} for name in ("always", "also", "day", "night")])
    rng, start = np.random.default_rng(0), clock.now.replace(hour=0).timestamp() - 4 * 86_400
    hours = np.sort(rng.uniform(0, 96, 30_000))
    level = CURVE[hours.astype(int) % 24]
    names = np.where(
        rng.random(len(hours)) < 0.5, np.where(level > 0, "day", "night"), rng.choice(["always", "also"], len(hours))
    )
    clicked = rng.random(len(hours)) < expit(logit(0.15) + level)
    rows = (f"{start + 3600 * one},{name},{int(click)}" for one, name, click in zip(hours, names, clicked, strict=True))
    (tmp_path / "log.csv").write_text("\n".join(["shown_at,article_id,clicked", *rows]))
    assert clicked[names == "day"].mean() > 1.7 * clicked[names == "night"].mean()
    service.import_log(tmp_path / "log.csv")
    service.refit()
    assert len(service.describe_model()[1]["time_of_day"]) == 24
    for hour in (6, 18):
        clock.now = clock.now.replace(day=15, hour=hour)
        rates = service.predict()
        assert list(rates.values()) == pytest.approx([expit(logit(0.15) + CURVE[hour])] * 4, rel=0.15)
        item = service.recommend(f"u{hour}").items[0]
        logged = sql.one("SELECT predicted_ctr FROM impression_log WHERE impression_id = :id", id=item.impression_id)
        assert logged == pytest.approx(rates[item.article_id], rel=1e-4)
