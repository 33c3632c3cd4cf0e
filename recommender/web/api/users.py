from flask import Blueprint

from recommender.service import Recommender
from recommender.web.routes import endpoint

blueprint = Blueprint("users", __name__, url_prefix="/v1/users")


@blueprint.delete("/<text:id>")
@endpoint("admin", errors=[400])
def erase_user(service: Recommender, id: str) -> None:
    """Erase a person

    They are removed from the database and the archive, and counts that name nobody stay. An unknown id is no error.
    The answer comes when it is done, which on a long log takes minutes.
    """
    service.erase_user(id)
