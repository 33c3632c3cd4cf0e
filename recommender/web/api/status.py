"""The health checks."""

from msgspec import Struct

from recommender.web.routes import Call, route


class Status(Struct):
    """The check has passed."""

    status: str


@route("GET", "/healthz", "anyone")
def health(call: Call) -> Status:
    """Is the process alive?"""
    return Status("ok")


@route("GET", "/readyz", "anyone", errors=[503])
def readiness(call: Call) -> Status:
    """Does the database answer, and are the catalogue and the model loaded?"""
    call.service.ready()
    return Status("ok")
