"""Moving a history to the id that its reader logs in with."""

import pytest

from recommender import InvalidInput
from recommender.bandit.readers.history import CLICKED, EXCLUDED
from tests.helpers import articles
from tests.store.erasure.traces import traces
from tests.store.readers.looking import history, ignores_of, read, read_in_turn, reads_of, show


def test_a_merge_moves_everything_once(open_service, clock, sql):
    service = open_service(reader_history=3)
    service.put_articles(articles(8))
    service.editorial.cap_frequency(1)
    read_in_turn(service, clock, "anonymous", [0, 2])
    read_in_turn(service, clock, "u", [1, 2, 3])
    service.click(show(service, "anonymous", "a4"))
    for reader, name in (("u", "a5"), ("anonymous", "a6")):
        show(service, reader, name)
        clock.advance(minutes=11)
    service._learning.settle()
    for pair in [("anonymous", "u")] * 2 + [("u", "u"), ("unknown", "u")]:
        service.merge_users(*pair)
        assert reads_of(service, "u") == {"a2": 0, "a3": 0, "a4": CLICKED}
        assert (ignores_of(service, "u"), history(service, "anonymous")) == (["a5", "a6"], None)
    offered = service.recommend("u", count=4, candidates=["a4", "a5", "a6", "a7"])
    assert [item.article_id for item in offered.items] == ["a7"]
    read(service, "anonymous", "a7")
    assert "a7" not in reads_of(service, "u")
    with pytest.raises(InvalidInput, match=r"^into: "):
        service.merge_users("anonymous", into=" ")

    read(service, "bot", "a0")
    service.exclude_from_learning("bot")
    service.merge_users("bot", into="v")
    assert (reads_of(service, "bot"), reads_of(service, "v")) == ({"a0": EXCLUDED}, {})


def test_an_erasure_follows_merges_backwards_only(service, sql):
    service.put_articles(articles(4))
    for n, reader in enumerate(["qqfirst", "qqsecond", "qqlast", "zzalone"]):
        service.click(show(service, reader, f"a{n}"))
    for pair in (("qqfirst", "qqsecond"), ("qqsecond", "qqlast"), ("qqlast", "qqsecond"), ("zzalone", "qqlast")):
        service.merge_users(*pair)
    service.merge_users("qqsecond", "qqlast")
    assert service.archive.erase("zzalone").impressions == 1
    assert (traces(sql, "zzalone"), len(reads_of(service, "qqlast"))) == (set(), 4)
    assert service.archive.erase("qqlast").impressions == 3
    assert traces(sql, "qq(first|second|last)") == set()
