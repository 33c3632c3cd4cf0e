"""The routes that hear of named outcomes, from the site's backend and from readers' browsers."""

from msgspec import Struct

from recommender.errors import InvalidInput, quoted
from recommender.records import Id, OutcomeName, OutcomeValue
from recommender.runtime.pending import Pending
from recommender.web.reader_auth import Signed
from recommender.web.routes import Call, route


class NamedOutcome(Struct, forbid_unknown_fields=True):
    """This impression had a named outcome, such as seconds read or a subscription."""

    impression_id: Id
    name: OutcomeName
    value: OutcomeValue = 1.0


class ReaderOutcome(Signed):
    """A browser reports a named outcome of its reader's impression."""

    impression_id: Id
    name: OutcomeName
    value: OutcomeValue = 1.0


@route("POST", "/v1/outcomes", "serve", errors=[404, 410])
def record_outcome(call: Call, body: NamedOutcome) -> Pending[None]:
    """Record a named outcome

    An outcome that is sent again counts once, with the largest of its values. It needs no click, and it activates a
    deferred impression. The setting `objective` says how much it counts in ranking.
    """
    return call.service.prepare_outcome(body.impression_id, body.name, body.value)


@route("POST", "/v1/reader/outcomes", "reader", errors=[404, 410])
def reader_outcome(call: Call, body: ReaderOutcome) -> Pending[None]:
    """Record a named outcome of the reader that a token names

    The setting `reader_outcomes` has the names that a browser may send, and the largest value of each. By default that
    is `read_seconds`, up to 3,600. The token may have expired, up to `attribution_days` ago.
    """
    user_id, allowed = call.readers.user_id(body), call.service.settings.reader_outcomes
    if body.name not in allowed:
        raise InvalidInput(f"{quoted(body.name)} is not in the setting reader_outcomes", "name")
    if body.value > allowed[body.name]:
        raise InvalidInput(f"is above {allowed[body.name]:g}, the most that reader_outcomes allows", "value")
    return call.service.prepare_outcome(body.impression_id, body.name, body.value, user_id)
