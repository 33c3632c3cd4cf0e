from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

from recommender import InvalidInput
from recommender.bandit import headlines
from tests.helpers import sqlite_only, traffic

VARIANTS = [
    {"id": "plain", "title": "Council votes"},
    {"id": "bold", "title": "Shock vote", "metadata": {"image": "b.jpg"}},
    {"id": "long", "title": "The council has voted at last"},
]
STORY = {"id": "s", "title": "Vote", "url": "/s", "metadata": {"image": "a.jpg", "teaser": "T"}, "variants": VARIANTS}
RATES = {"plain": 0.02, "bold": 0.41, "long": 0.02}


def given(service, readers):
    answers = service.recommend_many([{"user_id": one, "candidates": ["s"]} for one in readers])
    return [answer.items[0].variant_id for answer in answers]


def readers(count, prefix="u"):
    return [f"{prefix}{number}" for number in range(count)]


def play(service, clock, rounds=3):
    for seed in range(rounds):
        traffic(service, clock, lambda _, item: RATES[item.variant_id], requests=300, seed=seed)
        service.refresh()


@pytest.fixture
def service(service):
    service.put_articles([STORY])
    return service


def test_a_slate_holds_a_story_once_with_one_variants_title_and_picture(service, sql):
    service.put_articles([{"id": "other", "title": "Other"}])
    items = [item for one in readers(30) for item in service.recommend(one, count=5, request_id="r").items]
    assert Counter(item.article_id for item in items) == {"s": 30, "other": 30}
    assert {(one.variant_id, one.title, one.metadata.get("image"), one.metadata.get("teaser")) for one in items} == {
        ("plain", "Council votes", "a.jpg", "T"),
        ("bold", "Shock vote", "b.jpg", "T"),
        ("long", "The council has voted at last", "a.jpg", "T"),
        (None, "Other", None, None),
    }
    assert set(sql("SELECT impression_id, variant_id, variant_propensity FROM impression_log")) == {
        (one.impression_id, one.variant_id, one.variant_id and 1 / 3) for one in items
    }
    assert [one.id for one in service.get_article("s").variants] == list(RATES)
    service.put_articles([{"id": "s"}])
    assert service.recommend("u0", count=5, request_id="r").items == items[:2]


def test_traffic_moves_to_the_winner_and_readers_keep_their_variant(service, open_service, clock, sql):
    before = given(service, readers(40))
    play(service, clock)
    assert Counter(given(service, readers(200, "new")))["bold"] > 185
    other = open_service()
    assert given(service, readers(40)) == given(other, readers(40)) == before
    assert Counter(given(other, readers(200, "elsewhere")))["bold"] > 185

    clock.advance(minutes=11)
    service.refresh()
    results = sql("SELECT variant_id, impressions, clicks, chance_best FROM variant_results ORDER BY 1")
    logged = sql(
        "SELECT variant_id, count(*), sum(clicked) FROM impression_log WHERE excluded = 0 GROUP BY 1 ORDER BY 1"
    )
    assert [row[:3] for row in results] == logged
    assert sum(row[3] for row in results) == pytest.approx(1)
    assert results[0].chance_best > 0.95


@sqlite_only
def test_a_variants_logged_propensity_is_its_frequency(service, clock, sql):
    answers = service.recommend_many({"user_id": one} for one in readers(900))
    service.click(answer.items[0].impression_id for answer in answers[::10])
    clock.advance(minutes=11)
    service.refresh()
    given(service, readers(4000, "new"))
    logged = sql(
        "SELECT variant_id, variant_propensity, count(*) FROM impression_log WHERE user_id LIKE 'new%' GROUP BY 1, 2"
    )
    assert len({variant for variant, _, _ in logged}) == len(logged) > 1
    for _, chance, count in logged:
        assert abs(count - 4000 * chance) < 4 * np.sqrt(4000 * chance * (1 - chance)) + 2


@sqlite_only
def test_a_click_on_any_variant_counts_for_the_story(service, clock):
    play(service, clock, rounds=1)
    assert service.predict()["s"] == pytest.approx(0.15, abs=0.08)
    service.click(service.recommend("u").items[0].impression_id)
    assert service.recommend("u").items == []


def test_editors_add_and_withdraw_variants_in_a_running_test(service, clock, sql):
    before = given(service, readers(60))
    play(service, clock, rounds=2)
    service.put_articles([STORY | {"variants": [{"id": "late", "title": "Late"}, *VARIANTS[:2]]}])
    after = given(service, readers(60))
    assert all(new == old or (old == "long" != new) for old, new in zip(before, after, strict=True))
    assert given(service, readers(60)) == after
    assert 60 < Counter(given(service, readers(300, "new")))["late"] < 140
    service.refresh()
    assert sql("SELECT variant_id FROM variant_results WHERE share = 0 AND impressions > 0") == [("long",)]

    service.put_articles([{"id": "s", "title": "Shock vote"}])
    service.refit()
    assert given(service, ["u0"]) == [None]
    assert (sql.count("assignments"), sql.one("SELECT max(share) FROM variant_results")) == (0, 0)


def test_assignments_follow_a_login_and_go_with_an_erasure(service, sql):
    before = given(service, readers(8, "anonymous"))
    for number in range(8):
        service.merge_users(f"anonymous{number}", into=f"u{number}")
    assert given(service, readers(8)) == before
    service.erase_user("u0")
    assert sorted(row[0] for row in sql("SELECT user_id FROM assignments")) == readers(8)[1:]


@sqlite_only
def test_an_excluded_reader_is_left_out_of_a_test_also_once_it_is_archived(open_service, clock, sql, tmp_path):
    service = open_service(archive_url=str(tmp_path / "archive"))
    service.put_articles([STORY])
    given(service, ["staff"] * 5)
    play(service, clock, rounds=1)
    logged = sorted(sql("SELECT impression_id, variant_id FROM impression_log"))
    clock.advance(days=9)
    service.archive.move()
    [file] = (tmp_path / "archive").rglob("*.parquet")
    assert (
        sorted(zip(*pq.read_table(file, columns=["impression_id", "variant_id"]).to_pydict().values(), strict=True))
        == logged
    )
    service.exclude_from_learning("staff")
    service.refit()
    assert sql.one("SELECT sum(impressions) FROM variant_results") == 300


def test_a_story_that_fades_does_not_make_its_leader_look_worse():
    impressions = np.array([[5000, 5000], [19_000, 1000]])
    clicks = impressions * np.array([[0.1], [0.01]]) * [1.3, 1]
    assert np.diff(clicks.sum(axis=0) / impressions.sum(axis=0)) > 0  # the plain rates say the opposite
    assert headlines.standing(impressions, clicks).chance_best[0] > 0.99


def test_variants_that_never_share_a_cohort_are_compared_while_the_story_is_steady():
    impressions = np.array([[4000, 0], [4000, 0], [0, 4000], [0, 4000], [4000, 0], [4000, 0]])
    assert headlines.standing(impressions, impressions * [0.02, 0.026]).chance_best[1] > 0.95


def test_the_chance_of_being_best_is_calibrated():
    rng, chances, best = np.random.default_rng(0), [], []
    for _ in range(400):
        rates = 0.02 * np.exp(headlines.SPREAD * rng.standard_normal(3))
        impressions = rng.integers(100, 1500, (1, 3))
        chances += headlines.standing(impressions, rng.binomial(impressions, rates)).chance_best.tolist()
        best += (rates == rates.max()).tolist()
    chances, best = np.array(chances), np.array(best)
    for band in (chances < 0.1, (chances >= 0.1) & (chances < 0.7), chances >= 0.7):
        assert best[band].mean() == pytest.approx(chances[band].mean(), abs=0.05)


@sqlite_only
@pytest.mark.parametrize(
    ("variants", "field"),
    [
        ([{"id": str(number), "title": "T"} for number in range(21)], "variants"),
        ([VARIANTS[0], VARIANTS[0]], "variants[1].id"),
        ([{"id": "a"}], "variants[0].title"),
        ([{"id": "a", "title": " "}], "variants[0].title"),
        ([{"id": "a", "title": "T", "url": "/"}], "variants[0].url"),
        ([{"id": "a", "title": "T", "metadata": {"x": float("nan")}}], "variants[0].metadata"),
    ],
)
def test_a_malformed_variant_names_the_place_and_stores_nothing(service, variants, field):
    with pytest.raises(InvalidInput) as raised:
        service.put_articles([{"id": "fine"}, {"id": "t", "variants": variants}])
    assert raised.value.field == f"articles[1].{field}"
    assert list(service.predict()) == ["s"]
