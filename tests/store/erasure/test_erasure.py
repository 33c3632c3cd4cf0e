import random
from dataclasses import replace
from pathlib import Path

import pytest

from recommender import InvalidInput, Recommender
from recommender.bandit.features.pool import Pool
from recommender.bandit.models import codec
from recommender.bandit.policies import POLICIES
from recommender.bandit.training import learning_step
from recommender.store.archive import shipping
from recommender.store.erasure import from_tables, from_versions, replacing
from recommender.store.log import tallies
from recommender.web.app import create_app
from tests.helpers import articles, as_json, by_segment, eventually, sqlite_only
from tests.store.erasure.traces import traces as search
from tests.store.history import query, results

PERSON, SECRET = "/zq/xv ü'", "xvzq@example.com"


def appear(service, clock, user_id=PERSON, **attributes):
    for n in range(3):
        user = {"gender": "f", "email": SECRET, **attributes}
        answer = service.recommend(user_id, user, request_id=f"zqxv{clock():%d}{n}")
        service.click(answer.items[0].impression_id)


def traces(sql):
    """Return the tables and files in which a name, a request id or a value of the person's can be read."""
    return {name.partition(".")[0] for name in search(sql, "zq/xv|zqxv|xvzq")}


def send_inline(service, user_id=PERSON, name="xvzq", **options):
    offered = [{"id": f"{name}{n}", "title": name, "attributes": {"category": name, "size": "s"}} for n in range(2)]
    service.click(service.recommend(user_id, {"placement": name}, articles=offered, **options).items[0].impression_id)


def import_rows(service, *rows):
    name = f"{hash(rows)}.csv"
    Path(name).write_text("\n".join(["shown_at,article_id,user_id,clicked,email", *rows]))
    return service.import_log(name)


def settle(service, clock):
    clock.advance(minutes=11)
    return service.refresh()


def test_a_person_goes_and_the_counts_stay(site, sql, clock):
    site.put_articles(articles(9))
    appear(site, clock)
    clock.advance(days=9)
    site.archive.move()
    appear(site, clock)
    site.exclude_from_learning(PERSON, until=clock(), reason="zqxv is a bot")
    site.recommend(PERSON, {"gender": "f", "plan": "gold"})  # as others have
    clock.advance(hours=1)
    before, written = results(site, sql), {path: path.stat().st_mtime_ns for path in Path().glob("archive/*/*")}
    assert {"impressions", "outcomes", "replies", "profiles", "exclusions"} < traces(sql)

    assert vars(site.archive.erase(PERSON)) == {"impressions": 7, "files": 1}
    assert traces(sql) == set()
    assert sum(path.stat().st_mtime_ns != written[path] for path in Path().glob("archive/*/*")) == 1
    after = results(site, sql)
    assert [after[name] for name in ("learnt", "daily")] == [before[name] for name in ("learnt", "daily")]
    left = sql("SELECT visitor_attributes FROM impression_log WHERE user_id IS NULL ORDER BY shown_at")
    assert sorted(len(as_json(row[0])) for row in left) == [1, 1, 1, 2]
    archived = "SELECT DISTINCT gender, visitor_attributes, learn, clicked FROM FILES WHERE user_id IS NULL"
    assert query("archive", archived) == [("f", '{"gender":"f"}', 0, 1)]
    assert vars(site.archive.erase(PERSON)) == {"impressions": 0, "files": 0}


def test_what_two_ids_shared_goes_with_the_second(service, sql, clock):
    service.put_articles(articles(9))
    appear(service, clock)
    clock.advance(days=9)
    service.archive.move("archive")
    appear(service, clock)
    appear(service, clock, "other")
    service.erase_user(PERSON)
    assert sql.one("SELECT count(*) FROM impression_log WHERE CAST(attributes AS text) LIKE '%xvzq%'") == 6
    service.erase_user("other")
    assert traces(sql) == set()  # on SQLite, in the file's bytes too
    assert [as_json(row[0])["exclude"] for row in sql("SELECT definition FROM eligible_sets")] == [[]]
    assert sql("SELECT gender, count(*) FROM impression_log WHERE clicked = 1 GROUP BY gender") == [(None, 6)]
    appear(service, clock)  # the server remembered having stored this profile
    assert sql.one("SELECT count(*) FROM impression_log WHERE gender = 'f'") == 3


@sqlite_only
@pytest.mark.parametrize(
    ("module", "step"),
    [
        (replacing, "store"),
        (from_tables, "repoint"),
        (shipping, "rewrite"),
        (from_tables, "sweep"),
        (from_tables, "forget"),
        (tallies, "forget_labels"),
        (from_versions, "redact"),
    ],
)
def test_an_interrupted_erasure_is_finished_by_the_next(service, sql, clock, monkeypatch, module, step):
    service.put_articles(articles(9))
    appear(service, clock, visit=1)
    send_inline(service)
    clock.advance(days=9)
    service.archive.move("archive")
    appear(service, clock, visit=2)
    send_inline(service)
    settle(service, clock)
    with monkeypatch.context() as patch:
        patch.setattr(module, step, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            service.erase_user(PERSON)
    assert service.evaluate("uniform", periods=1).impressions == 8
    service.erase_user(PERSON)
    assert traces(sql) == set()


def test_what_comes_into_use_meanwhile_stays(service, sql, clock, monkeypatch):
    service.put_articles(articles(9))
    appear(service, clock)
    send_inline(service)
    sweep = from_tables.sweep

    def sweep_late(*arguments):
        appear(service, clock, "other")
        send_inline(service, "other")
        sweep(*arguments)

    monkeypatch.setattr(from_tables, "sweep", sweep_late)
    service.erase_user(PERSON)
    kept = sql("SELECT visitor_attributes FROM impression_log WHERE user_id = 'other' AND gender = 'f'")
    assert [as_json(row[0])["email"] for row in kept] == [SECRET] * 3
    clock.advance(hours=1)
    assert service.evaluate("uniform").impressions == 8
    assert sql.one("SELECT count(*) FROM article_versions WHERE title = 'xvzq'") == 2


@sqlite_only
def test_an_admin_erases_over_http(service, sql, clock):
    service.put_articles(articles(3))
    service.editorial.cap_frequency(5)
    service.recommend(PERSON, request_id="zqxv")
    client = create_app(service).test_client()

    def erase(role, path="%2Fzq/xv%20%C3%BC'"):
        headers = {"Authorization": f"Bearer {service.keys.create(role)}"}
        return client.delete(f"/v1/users/{path}", headers=headers).status_code

    assert erase("serve") == 403
    assert "sightings" in traces(sql)
    assert [erase("admin"), erase("admin"), erase("admin", "x" * 300), erase("admin", "%00")] == [204, 204, 400, 400]
    assert traces(sql) == set()
    with pytest.raises(InvalidInput):
        service.archive.erase()


def test_a_deferred_slate_that_was_archived_unseen_goes(service, sql, clock):
    service.put_articles(articles(3))
    service.recommend(PERSON, {"email": SECRET}, defer=True)
    clock.advance(days=9)
    service.archive.move("archive")
    assert sql.count("impressions") == 0
    assert "profiles" in traces(sql)
    service.erase_user(PERSON)
    assert traces(sql) == set()


def test_an_overlapping_import_brings_nothing_back(service, sql):
    import_rows(service, f"1773316800,a1,zqxv,0,{SECRET}")
    service.erase_user("zqxv")
    again = import_rows(service, f"1773316800,a1,zqxv,1,{SECRET}", "1773316900,a1,other,0,other@example.com")
    assert (again.impressions, again.clicks) == (1, 1)
    assert traces(sql) == set()
    assert sql("SELECT clicked FROM impression_log WHERE user_id IS NULL") == [(1,)]


def test_an_imported_value_goes_with_its_last_named_sender_and_stays_for_a_nameless_one(service, sql, clock):
    rows = (f"zqxv1,0,{SECRET}", f"zqxv2,0,{SECRET}", "zqxv2,0,desk@example.com", ",0,desk@example.com")
    import_rows(service, *(f"{1773316800 + n},a1,{row}" for n, row in enumerate(rows)))
    service.erase_user("zqxv1")
    clock.advance(days=9)
    service.archive.move("archive")
    service.erase_user("zqxv2")
    assert traces(sql) == set()
    assert query("archive", "SELECT count(*) FROM FILES WHERE visitor_attributes LIKE '%desk%'") == [(2,)]


def test_what_a_killed_import_left_goes(service, sql):
    import_rows(service, f"1773316800,a1,zqxv,1,{SECRET}")
    sql("UPDATE batches SET staged = 1, epoch = NULL")  # as it was just before its last transaction
    service.erase_user("zqxv")
    assert traces(sql) == set()


def test_hidden_impressions_keep_what_they_point_at(service, sql):
    send_inline(service, "other")
    sql("UPDATE batches SET staged = 2")
    service.erase_user(PERSON)
    assert [sql.count(table) for table in ("profiles", "eligible_sets", "article_versions")] == [1, 1, 2]


def test_the_versions_of_stopped_arms_and_former_policies_lose_it(open_service, service, sql, clock):
    service.put_articles(articles(9))
    appear(service, clock)
    first = settle(service, clock).version
    service.experiments.start("trial", ["linucb", "stumps"])
    service.experiments.stop()
    service.activate_model(first)
    changed = open_service(policy="linucb")
    changed.refit()
    assert "models" in traces(sql)
    changed.erase_user(PERSON)
    assert traces(sql) == set()
    assert [one.line for one in changed.model_versions()] == ["linucb", "thompson"]
    eventually(lambda: SECRET not in str(service.overview.model()))  # another process's copy
    assert service.ready() == first


def test_a_long_filter_goes_and_what_it_allowed_is_still_known(service, sql, clock, monkeypatch):
    service.put_articles(articles(4))
    monkeypatch.setattr(Pool, "known_values", lambda _, where: where)  # older logs hold whole filters
    where = {"category": ["news", *(f"xvzq{n:012}" for n in range(1000))]}
    service.click(service.recommend(PERSON, where=where).items[0].impression_id)
    clock.advance(hours=1)
    before = replace(service.evaluate("uniform"), remedy=None)  # which asks for user ids once none is left
    service.erase_user(PERSON)
    assert traces(sql) == set()
    assert [as_json(row[0])["where"] for row in sql("SELECT definition FROM eligible_sets")] == [{"category": ["news"]}]
    assert replace(service.evaluate("uniform"), remedy=None) == before


def test_a_fit_in_flight_does_not_publish_it(service, sql, clock, monkeypatch):
    service.put_articles(articles(9))
    appear(service, clock)
    send_inline(service)
    train = learning_step.train
    monkeypatch.setattr(learning_step, "train", lambda *sent: (train(*sent), service.erase_user(PERSON))[0])
    learnt = settle(service, clock)
    assert (learnt.impressions, service.ready()) == (4, learnt.version)
    assert traces(sql) == set()


@sqlite_only
def test_a_fit_outlives_the_articles_that_it_was_reading(service, sql, clock, monkeypatch):
    send_inline(service)
    add = learning_step.Tally.add
    monkeypatch.setattr(learning_step.Tally, "add", lambda *sent: (service.erase_user(PERSON), add(*sent)))
    assert settle(service, clock).impressions == 1
    assert traces(sql) == set()


@sqlite_only
def test_every_kind_of_model_loses_it_and_scores_others_as_before(open_service, service, sql, clock):
    service.put_articles(articles(9))
    appear(service, clock, xvzq="sent")
    service.recommend_many([{"user_id": "other", "user": {"gender": "f", "email": "other@example.com"}}] * 5)
    send_inline(service)
    clock.advance(minutes=11)
    kinds = {policy.model_type: name for name, policy in POLICIES.items()}.values()
    settings = [{"policy": name, "policy_options": by_segment(name, "email")} for name in kinds]

    def rates():
        return [open_service(**one).predict({"gender": "f", "email": "other@example.com"}) for one in settings]

    for one in settings:
        open_service(**one).refit()
    before = rates()
    service.erase_user(PERSON)
    assert traces(sql) == set()
    assert rates() == before
    stored = sql("SELECT payload, delays FROM models ORDER BY id")
    service.erase_user("nobody")
    assert sql("SELECT payload, delays FROM models ORDER BY id") == stored
    service.recommend("third", {"email": SECRET})
    clock.advance(minutes=11)
    assert [open_service(**one).refresh().kind for one in settings] == ["refresh"] * len(settings)


@sqlite_only
def test_no_copy_stays_in_the_unused_space_of_sqlites_pages(service, sql):
    service.put_articles(articles(2))
    people, rng = [f"{'zqxv' if n % 2 else 'other'}{n}" for n in range(8000)], random.Random(0)
    for _ in range(10):  # rows of uneven size, in no order, make SQLite move them between pages
        some = rng.sample(people, 800)
        service.recommend_many({"user_id": one, "user": {"email": one * rng.randint(1, 20)}} for one in some)
    service.archive.erase(*people[1::2])
    assert traces(sql) == set()


@sqlite_only
def test_a_number_goes_from_the_quantile_cuts(service, sql, clock):
    def cuts():
        stored = codec.load_plain(sql.one("SELECT payload FROM models"))
        return [round(cut, 3) for cut in stored["posterior"]["space"]["context"]["attributes"]["pay"]["cuts"]]

    service.put_articles(articles(2))
    service.recommend_many([{"user_id": f"u{n}", "user": {"pay": n + 0.25}} for n in range(40)])
    settle(service, clock)
    assert cuts()[:3] == [4.25, 9.25, 14.25]
    service.erase_user("u9")
    assert cuts()[:3] == [4.25, 4.25, 14.25]


@sqlite_only
def test_a_damaged_version_is_emptied_and_the_one_before_still_serves(open_service, service, sql, clock):
    service.put_articles(articles(9))
    appear(service, clock)
    good, damaged = settle(service, clock).version, service.refit().version
    payload = sql.one("SELECT payload FROM models WHERE id = :id", id=damaged)
    sql("UPDATE models SET payload = :payload WHERE id = :id", payload=payload[:-1], id=damaged)
    service.erase_user(PERSON)
    assert "models" not in traces(sql)
    assert open_service().ready() == good


def test_what_an_earlier_release_left_of_an_erased_reader_goes(service, sql, clock):
    send_inline(service)
    settle(service, clock)
    sql("UPDATE impressions SET user_id = NULL, request_id = NULL")
    sql("UPDATE outcomes SET user_id = NULL")
    clock.advance(days=9)
    service.archive.move("archive")
    service.erase_user("anyone")
    assert traces(sql) == set()


@sqlite_only
def test_an_export_whose_inline_articles_are_erased_can_be_evaluated(service, sql, clock):
    with Recommender("sqlite://", clock=clock) as first:
        send_inline(first)
        send_inline(first, "other", "common")
        clock.advance(hours=1)
        first.exports.write("log.csv")
    service.import_log("log.csv")
    service.erase_user(PERSON)
    assert service.import_log("log.csv").impressions == 0
    assert traces(sql) == set()
    assert service.evaluate("uniform", periods=1).impressions == 2
