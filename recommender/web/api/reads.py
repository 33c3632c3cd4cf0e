"""The route that hears of page views."""

from typing import Annotated

from msgspec import Meta, Struct

from recommender import limits
from recommender.records import Read, ReadsRecorded
from recommender.runtime.pending import Pending
from recommender.web.routes import Call, route


class Reads(Struct, forbid_unknown_fields=True):
    """These pages were viewed."""

    reads: Annotated[list[Read], Meta(max_length=limits.READS_PER_CALL)]


def _record_many(call: Call, body: Reads) -> ReadsRecorded:
    return call.service.record_reads(body.reads)


@route("POST", "/v1/reads", "serve", large_view=_record_many)
def record_reads(call: Call, body: Reads) -> Pending[ReadsRecorded]:
    """Record page views

    A read is no impression, and a repeated one counts once. Reads of articles that were never in the catalogue are
    left out and counted.
    """
    return call.service.prepare_reads(body.reads)
