"""The checks that tell a load balancer whether this worker can serve. Late jobs and alarms do not fail them."""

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
