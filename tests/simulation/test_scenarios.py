import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from recommender.simulation import SCENARIOS, make_site
from recommender.simulation.comparing import MeanOverSeeds, play
from tests.helpers import COMMAND


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_run_repeats_and_random_has_no_lift(name):
    site = make_site(name, {"requests": 400 if name == "challenge" else 1500})
    one, again = (play(site, "epsilon_greedy", {"epsilon": 1}, seed=1) for _ in range(2))
    assert one.clicks == again.clicks == pytest.approx(one.random_clicks, rel=0.1)
    assert (np.diff(one.regret) >= -1e-9).all()


def test_the_sites_have_their_stated_shapes():
    news, rng = make_site("news"), np.random.default_rng(0)
    first, *_, last = news.ticks(rng)
    assert len(news.profiles()) == 9600
    assert not set(first.pool.ids) & set(last.pool.ids)
    ticks = list(make_site("challenge", {"requests": 1000}).ticks(rng))
    assert (len(ticks[0].pool.attributes[0]), ticks[0].rates.shape[1]) == (120, 6)
    assert np.mean([tick.rates for tick in ticks]) == pytest.approx(0.0024, rel=0.1)


def test_ucb1_stays_under_its_bound():
    site = make_site("bernoulli", {"bed": 1, "requests": 20_000})
    assert 5 < play(site, "ucb1", {"scale": 1}, seed=1).regret[-1] < site.ucb1_bound(20_000) < 0.1 * 0.15 * 20_000


def test_an_interval_is_students():
    assert MeanOverSeeds.of([1, 2, 3]) == MeanOverSeeds(
        2, pytest.approx(-0.4841, abs=1e-4), pytest.approx(4.4841, abs=1e-4)
    )


def test_the_command_prints_a_table_and_a_plot_or_json():
    command = [*COMMAND, "simulate", "--set", "requests=2000", "--set", "live=10", "--seeds", "2", "--workers", "1"]
    command += ["--policy", "thompson:spread=0.5", "--policy", "ucb1:segment=gender+device"]
    report = json.loads(subprocess.check_output([*command, "--json"]))
    assert not list(Path().iterdir())
    best = report["results"][0]
    assert best["lift"]["low"] < best["lift"]["value"] > 0.1
    assert best["regret_curve"][-1] == pytest.approx(best["regret"]["value"], abs=0.01)
    assert f"{best['ctr']['value']:.3%} +/- " in subprocess.check_output(command, text=True)
    assert Path("regret.png").read_bytes().startswith(b"\x89PNG")
