from flask import Blueprint
from msgspec import Struct

from recommender.service import Recommender
from recommender.web.routes import endpoint

blueprint = Blueprint("status", __name__)


class Status(Struct):
    status: str


@blueprint.get("/healthz")
@endpoint(None, answer=Status)
def health(service: Recommender) -> Status:
    """Is the process alive?"""
    return Status("ok")


@blueprint.get("/readyz")
@endpoint(None, answer=Status, errors=[503])
def readiness(service: Recommender) -> Status:
    """Does the database answer, and are the catalogue and the model loaded?"""
    service.ready()
    return Status("ok")
