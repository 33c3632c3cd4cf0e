from datetime import UTC, datetime

import numpy as np
import pytest

from recommender.bandit.slates.chooser import Chooser
from recommender.evaluation import reading, situations
from recommender.evaluation.situations import Situations
from tests.helpers import sqlite_only

START = 1_700_000_000


def one_row_each(visitors, settings):
    count = len(visitors)
    ones, index = np.ones(count, int), np.arange(count)
    return Situations(index, ones, index, index, ones, np.array(settings), [(one, one) for one in visitors])


def test_the_chances_add_just_the_variance_that_is_allowed(monkeypatch):
    monkeypatch.setattr(situations, "LEAST_CHANCE", 0)
    errors = np.random.default_rng(0).lognormal(0, 3, 5000)
    chances = situations.chances_for_variance(errors, variance := 5 * errors.sum())
    assert errors @ (1 / chances - 1) == pytest.approx(situations.ADDED_VARIANCE * variance)
    assert chances[errors.argmax()] == 1
    assert np.std(chances[chances < 1] / errors[chances < 1] ** 0.5) == pytest.approx(0, abs=1e-12)


def test_exact_guesses_are_still_checked_and_worthless_ones_all_corrected():
    assert set(situations.chances_for_variance(np.zeros(9), 1)) == {situations.LEAST_CHANCE}
    assert situations.chances_for_variance(np.arange(1.0, 10), 0) == pytest.approx(1)


def test_a_family_has_one_setting_and_the_same_influential_features():
    visitors = [(taste, region) for taste in (1, 2, 3) for region in range(10, 510)] * 2
    settings = np.repeat([0, 1], len(visitors) // 2)
    family = situations.families(one_row_each(visitors, settings), lambda feature: 1 / feature)
    assert len(set(zip(family, settings, (taste for taste, _ in visitors), strict=True))) == len(set(family))
    assert 6 <= len(set(family)) < situations.PILOT_SHARE * len(visitors)


def test_requests_that_have_no_setting_in_common_are_not_guessed():
    assert situations.families(one_row_each([(1,)] * 5000, range(5000)), float) is None


def regional_log(path, favourite):
    """Two positions of eight articles, for 2 genders in 800 regions."""
    rng, size = np.random.default_rng(0), 20_000
    chances = np.arange(1, 9) / 36
    shown, gender, region = rng.choice(8, size, p=chances), rng.integers(2, size=size), rng.integers(800, size=size)
    position = rng.integers(1, 3, size)
    clicks = rng.random(size) < np.where(shown == favourite(gender, region), 0.5, 0.1) / position
    rows = zip(START + np.arange(size), shown, position, clicks * 1, chances[shown], gender, region, strict=True)
    lines = ("{},a{},{},{},{},g{},r{}".format(*row) for row in rows)
    path.write_text("\n".join(["shown_at,article_id,position,clicked,propensity,gender,region", *lines]))
    return path


@sqlite_only
@pytest.mark.parametrize(
    ("policy", "favourite", "most_work"),
    [(("thompson",), lambda gender, _: gender, 0.8), (("linucb", {"ridge": 1}), lambda _, region: region % 8, 1.1)],
    ids=["regions alike", "regions differ"],
)
def test_guessing_gives_the_answer_of_scoring_everything(service, tmp_path, monkeypatch, policy, favourite, most_work):
    service.import_log(regional_log(tmp_path / "log.csv", favourite))
    tables, propensities = [], Chooser.propensities
    monkeypatch.setattr(Chooser, "propensities", lambda *args, **more: tables.append(1) or propensities(*args, **more))

    def evaluate():
        tables.clear()
        return service.evaluate(*policy, periods=1, since=since), len(tables)

    since = datetime.fromtimestamp(START + 12_000, UTC)
    guessed, work = evaluate()
    monkeypatch.setattr(situations, "FEWEST_TO_GUESS", np.inf)
    whole, whole_work = evaluate()
    assert (guessed.sampled, whole.sampled) == (True, False)
    assert work < most_work * whole_work
    assert (guessed.impressions, guessed.logged) == (whole.impressions, pytest.approx(whole.logged))
    assert guessed.effective_sample_size == pytest.approx(whole.effective_sample_size, rel=0.03)
    for estimator in ("ips", "snips", "dm", "dr"):
        ours, exact = guessed.estimates[estimator], whole.estimates[estimator]
        assert ours.value == pytest.approx(exact.value, abs=0.15 * (exact.high - exact.low))
        assert ours.high - ours.low == pytest.approx(exact.high - exact.low, rel=0.04)


def test_a_piece_that_is_read_in_halves_gives_the_same_evaluation(service, tmp_path, monkeypatch):
    rows = (f"{START + 10 * n},a{n % 3},{int(n % 7 == 0)},0.33" for n in range(600))
    (tmp_path / "log.csv").write_text("\n".join(["shown_at,article_id,clicked,propensity", *rows]))
    service.import_log(tmp_path / "log.csv")
    whole = service.evaluate("uniform", periods=2)
    monkeypatch.setattr(reading, "_WORTH_A_THREAD", 100)
    assert service.evaluate("uniform", periods=2) == whole
