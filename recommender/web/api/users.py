"""The routes that merge two ids of a person, and that erase a person."""

from msgspec import Struct

from recommender.records import Id
from recommender.web.routes import Call, route


class Merge(Struct, forbid_unknown_fields=True):
    """The reader has this id from now on."""

    into: Id


@route("POST", "/v1/users/{id}/merge", "serve")
def merge_users(call: Call, body: Merge, id: str) -> None:
    """Move a reader's history to another id

    Call it when an anonymous reader logs in. An unknown id is no error, and neither is a repeated call.
    """
    call.service.merge_users(id, into=body.into)


@route("DELETE", "/v1/users/{id}", "admin", errors=[400])
def erase_user(call: Call, id: str) -> None:
    """Erase a person

    They are removed from the database and the archive, and counts that name nobody stay. An unknown id is no error.
    The answer comes when it is done, which on a long log takes minutes.
    """
    call.service.erase_user(id)
