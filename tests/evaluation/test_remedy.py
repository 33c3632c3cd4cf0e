import shlex
from datetime import timedelta

import numpy as np
import pytest

from recommender.bandit.policies import make_policy
from recommender.evaluation import estimate, sequential
from recommender.evaluation.duration import Spread
from recommender.evaluation.sequential import Moments
from tests.evaluation.test_evaluate import write_log
from tests.helpers import articles, sqlite_only, traffic


@pytest.fixture
def run(command_line, url, monkeypatch):
    monkeypatch.setenv("RECOMMENDER_DATABASE_URL", url)
    return command_line


def visits(rng, size, keenness):
    """The readers of some impressions, and their clicks. Without `keenness`, each reader comes once."""
    if keenness is None:
        return np.arange(size), rng.random(size) < 0.05
    readers = rng.integers(len(keenness), size=size)
    return readers, rng.random(size) < keenness[readers]


@pytest.mark.parametrize("population", [None, 1500, 50_000])
def test_the_duration_is_when_four_experiments_in_five_show_the_difference(population):
    rng = np.random.default_rng(0)
    keenness = population and rng.beta(1, 19, population)
    size = 20_000 * Spread.of(*visits(rng, 20_000, keenness)).needed(0.3)

    def shown(impressions):
        arms = []
        for lift in (1.3, 1):
            own = population and lift * rng.beta(1, 19, population // 2)
            readers, _ = visits(rng, count := int(impressions / 2), own)
            clicks = rng.random(count) < (own[readers] if population else 0.05 * lift)
            arms.append(Moments.of(np.bincount(np.unique(readers, return_inverse=True)[1], clicks)))
        return sequential.compare(*arms)[0].low > 0

    half, whole, double = (np.mean([shown(size * times) for _ in range(100)]) for times in (0.5, 1, 2))
    assert half < 0.8 < double
    assert whole == pytest.approx(0.8, abs=0.12)


def test_a_few_readers_who_differ_can_never_show_a_small_difference():
    rng = np.random.default_rng(0)
    spread = Spread.of(*visits(rng, 50_000, rng.beta(1, 19, 1500)))
    assert spread.needed(0.05) is None
    assert spread.needed(0.5) < 1


@pytest.mark.parametrize(
    ("size", "rates", "verdict"),
    [
        (20_000, (0.3, 0.1), "better"),
        (20_000, (0.1, 0.3), "worse"),
        (20_000, (0.2, 0.2), "no clear difference"),
        (600, (0.01, 0.01), "cannot tell"),
        (20, (0.9, 0.1), "cannot tell"),
    ],
)
def test_a_wide_interval_is_no_answer(size, rates, verdict):
    rng, article = np.random.default_rng(0), np.arange(size) % 2
    assert estimate(rng.random(size) < np.take(rates, article), np.full(size, 0.5), 1 - article).verdict == verdict


def test_the_command_names_the_experiment_and_its_duration(open_service, clock, run):
    service = open_service()
    service.put_articles(articles(200))
    for seed in range(4):
        traffic(service, clock, lambda user, item: 0.1, 300, seed=seed)
        clock.advance(hours=24, minutes=-11)
    found = service.evaluate("linucb", {"alpha": 0.3}, periods=2, until=clock() - timedelta(days=2))
    assert (found.verdict, found.remedy.impressions_a_day, found.remedy.first) == ("cannot tell", 300, [])
    assert found.remedy.command == "recommender experiments start try-linucb --arm thompson --arm linucb:alpha=0.3"
    days = {one.lift: one.days for one in found.remedy.durations}
    # Both arms, times both arms' variance, times the squared errors: 3.1 for looking daily, and 0.84 for the power.
    assert days[0.2] == pytest.approx(2 * 2 * 0.9 * 1.1 / 0.1 * (3.9 / 0.2) ** 2 / 300, rel=0.25)

    text = run("evaluate --policy linucb --periods 2")
    assert text.startswith("This log cannot tell whether linucb")
    assert "300 impressions a day" in text
    assert f"20%         {round(days[0.2])} days" in text
    assert run("evaluate --policy linucb --periods 2 --json")["remedy"]["command"] in text


@sqlite_only
def test_the_remedy_starts_the_policies_that_were_asked_about(open_service, run):
    own, asked = {"segment": ["it's", "b c"]}, {"segment": ["device"], "arms": "category"}
    service = open_service(policy="ucb1", policy_options=own, apprentice_mode=True)
    service.put_articles(articles(2))
    first = service.evaluate("ucb1", asked).remedy
    assert first.durations == []
    run(shlex.join(shlex.split(first.command)[1:]))
    second = service.evaluate("ucb1", asked).remedy
    assert [step.split(",")[0] for step in second.first] == ["Stop the experiment try-ucb1", "Turn apprentice_mode off"]
    service.experiments.stop()
    service.experiments.start(**second.arguments)
    started = [[make_policy(arm.policy, arm.options) for arm in one.arms] for one in service.experiments.every()]
    assert started == [[make_policy("ucb1", own), make_policy("ucb1", asked)]] * 2
    assert (first.already_served, service.evaluate("ucb1", own).remedy.baseline) == (False, "newest")


@sqlite_only
def test_a_site_without_user_ids_is_told_to_send_them(service, tmp_path):
    service.import_log(
        write_log(tmp_path / "log.csv", [(1_700_000_000, f"a{n}", int(n < 20), "", "f") for n in range(200)])
    )
    remedy = service.evaluate("linucb", periods=1).remedy
    assert remedy.first[0].startswith("Send a user_id")
    assert (remedy.durations[0].days, remedy.durations[0].impressions > 200) == (None, True)
