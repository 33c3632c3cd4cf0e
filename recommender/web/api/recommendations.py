"""The routes that pick articles."""

from typing import Annotated

from msgspec import Meta, Struct

from recommender import limits
from recommender.records import Answer, Page, PageRequest, Request
from recommender.runtime.pending import Pending
from recommender.web.routes import Call, route


class Requests(Struct, forbid_unknown_fields=True):
    """These requests are logged together, or not at all."""

    requests: Annotated[list[Request], Meta(max_length=limits.REQUESTS_PER_BATCH)]


class Answers(Struct):
    """There is an answer for each request, in order."""

    answers: list[Answer]


@route("POST", "/v1/recommendations", "serve", errors=[409])
def recommend(call: Call, body: Request) -> Pending[Answer]:
    """Pick articles for a reader

    The answer is sent once its impressions are committed. A reader's repeated `request_id` gets the first answer again.
    """
    return call.service.prepare_answer(body, raw_metadata=True)


@route("POST", "/v1/pages", "serve", errors=[409])
def recommend_page(call: Call, body: PageRequest) -> Pending[Page]:
    """Fill several modules of a page

    They are filled in order, with no story twice, and logged in one commit. A repeated `request_id` gets the same page.
    """
    return call.service.prepare_page(body, raw_metadata=True)


@route("POST", "/v1/recommendations/batch", "serve", errors=[409])
def recommend_many(call: Call, body: Requests) -> Answers:
    """Pick articles for many readers

    All are logged, or none is.
    """
    return Answers(call.service.recommend_many(body.requests, raw_metadata=True))
