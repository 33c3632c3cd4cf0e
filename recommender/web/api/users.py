"""The route that erases a person."""

from recommender.web.routes import Call, route


@route("DELETE", "/v1/users/{id}", "admin", errors=[400])
def erase_user(call: Call, id: str) -> None:
    """Erase a person

    They are removed from the database and the archive, and counts that name nobody stay. An unknown id is no error.
    The answer comes when it is done, which on a long log takes minutes.
    """
    call.service.erase_user(id)
