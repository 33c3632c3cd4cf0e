from pathlib import Path

import pytest

from recommender import InvalidInput
from recommender.archiving import shipping
from recommender.store import erasing, parquet
from recommender.web.app import create_app
from tests.archive.history import query, results
from tests.helpers import articles, as_json, sqlite_only

PERSON, SECRET = "/zq/xv ü'", "xvzq@example.com"


def appear(service, clock, user_id=PERSON, **attributes):
    for n in range(3):
        user = {"gender": "f", "email": SECRET, **attributes}
        answer = service.recommend(user_id, user, request_id=f"zqxv{clock():%d}{n}")
        service.click(answer.items[0].impression_id)


def traces(service, sql):
    """Where a name, a request id or an attribute of the person's can be read."""
    tables = sql("SELECT name FROM sqlite_master WHERE type = 'table'") if sql.engine.name == "sqlite" else None
    tables = tables or sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    texts = {name: str(sql(f"SELECT * FROM {name}")) for (name,) in tables if name != "models"}
    texts |= {one.name: str([table.to_pydict() for table in parquet.groups(one)]) for one in service.archive.files()}
    texts |= {path.name: str(path.read_bytes()) for path in Path().glob("test.db*") if not service.model_versions()}
    return {name for name, text in texts.items() if any(word in text for word in ("zq/xv", "zqxv", "xvzq"))}


def test_a_person_goes_and_the_counts_stay(site, sql, clock):
    appear(site, clock)
    clock.advance(days=9)
    site.archive.move()
    appear(site, clock)
    site.exclude_from_learning(PERSON, until=clock(), reason="zqxv is a bot")
    site.recommend(PERSON, {"gender": "f", "plan": "gold"})  # as others have
    clock.advance(hours=1)
    before, written = results(site, sql), {path: path.stat().st_mtime_ns for path in Path().glob("archive/*/*")}
    assert {"impressions", "outcomes", "replies", "profiles", "exclusions"} < traces(site, sql)

    assert vars(site.archive.erase(PERSON)) == {"impressions": 7, "files": 1}
    assert traces(site, sql) == set()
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
    assert traces(service, sql) == set()  # on SQLite, in the file's bytes too
    assert [as_json(row[0])["exclude"] for row in sql("SELECT definition FROM eligible_sets")] == [[]]
    assert sql.one("SELECT count(*) FROM impression_log WHERE gender = 'f' AND clicked = 1") == 6
    appear(service, clock)  # the server remembered having stored this profile
    assert sql.one("SELECT count(*) FROM impression_log WHERE gender = 'f'") == 9


@sqlite_only
@pytest.mark.parametrize(
    ("module", "step"),
    [(erasing, "anonymise"), (shipping, "rewrite"), (erasing, "delete_forsaken"), (erasing, "forget")],
)
def test_an_interrupted_erasure_is_finished_by_the_next(service, sql, clock, monkeypatch, module, step):
    service.put_articles(articles(9))
    appear(service, clock, visit=1)
    clock.advance(days=9)
    service.archive.move("archive")
    appear(service, clock, visit=2)
    with monkeypatch.context() as patch:
        patch.setattr(module, step, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            service.erase_user(PERSON)
    service.erase_user(PERSON)
    assert traces(service, sql) == set()


def test_a_profile_that_comes_into_use_meanwhile_stays(service, sql, clock, monkeypatch):
    service.put_articles(articles(9))
    appear(service, clock)
    anonymise = erasing.anonymise
    monkeypatch.setattr(erasing, "anonymise", lambda *sent: (appear(service, clock, "other"), anonymise(*sent)))
    service.erase_user(PERSON)
    kept = sql("SELECT visitor_attributes FROM impression_log WHERE user_id = 'other'")
    assert [as_json(row[0])["email"] for row in kept] == [SECRET] * 3
    clock.advance(hours=1)
    assert service.evaluate("uniform").impressions == 6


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
    assert "sightings" in traces(service, sql)
    assert [erase("admin"), erase("admin"), erase("admin", "x" * 300), erase("admin", "%00")] == [204, 204, 400, 400]
    assert traces(service, sql) == set()
    with pytest.raises(InvalidInput):
        service.archive.erase()
