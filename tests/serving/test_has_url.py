"""A request can ask only for articles that a page can link to."""

import pytest

from recommender.errors import Conflict
from tests.helpers import sqlite_only

LINKED = ["https://news.example/a", " HTTP://news.example", "//news.example/a", "/a", "a/b:c", "?p=1"]
UNLINKED = [None, "", "  ", "javascript:alert(1)", " Java\nScript:void 0", "data:,", "mailto:a@news.example"]
ARTICLES = [{"id": repr(url), "url": url} for url in LINKED + UNLINKED]


def shown(service, **options):
    return {item.article_id for item in service.recommend("u", count=20, **options).items}


@sqlite_only
def test_has_url_leaves_out_articles_until_they_have_a_web_address(service):
    service.put_articles(ARTICLES)
    linked = set(map(repr, LINKED))
    assert shown(service, has_url=True) == shown(service, has_url=True, articles=ARTICLES) == linked
    assert len(shown(service, request_id="r")) == len(ARTICLES)
    with pytest.raises(Conflict):
        shown(service, request_id="r", has_url=True)
    service.put_articles([{"id": "None", "url": "/found"}])
    assert shown(service, has_url=True) == {*linked, "None"}


@sqlite_only
def test_evaluation_knows_which_articles_had_a_url(open_service, clock):
    service = open_service(policy="uniform")
    service.put_articles(ARTICLES)
    for number in range(90):
        if number == 45:
            service.put_articles([{"id": "None", "url": "/found"}])
        inline = ARTICLES if number % 4 == 0 else None
        [item] = service.recommend(f"n{number}", has_url=number % 3 > 0, articles=inline).items
        service.click([item.impression_id] * (number % 5 == 0))
    clock.advance(minutes=11)
    result = service.evaluate("uniform")
    assert (result.impressions, result.effective_sample_size) == (90, pytest.approx(90))  # every weight is 1
