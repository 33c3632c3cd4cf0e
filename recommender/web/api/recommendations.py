from typing import Annotated

from flask import Blueprint
from msgspec import Meta, Struct

from recommender import limits
from recommender.records import Answer, Request
from recommender.service import Recommender
from recommender.web.routes import endpoint

blueprint = Blueprint("recommendations", __name__, url_prefix="/v1/recommendations")


class Requests(Struct, forbid_unknown_fields=True):
    requests: Annotated[list[Request], Meta(max_length=limits.REQUESTS_PER_BATCH)]


class Answers(Struct):
    answers: list[Answer]


@blueprint.post("")
@endpoint("serve", Request, Answer, errors=[409])
def recommend(service: Recommender, request: Request) -> Answer:
    """Pick articles for a reader

    The answer is sent once its impressions are committed. A reader's repeated `request_id` gets the first answer again.
    """
    return service.answer(request, raw_metadata=True)


@blueprint.post("/batch")
@endpoint("serve", Requests, Answers, errors=[409])
def recommend_many(service: Recommender, body: Requests) -> Answers:
    """Pick articles for many readers

    All are logged, or none is.
    """
    return Answers(service.recommend_many(body.requests, raw_metadata=True))
