"""Calls with many slates, which are worked in pieces so that other readers are served in between.

All slates are chosen first, in short turns among other calls. A call that turns out too large is so refused before
anything is written. The impressions are then written out of sight, a piece to a transaction, and one last transaction
reveals them all.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from operator import attrgetter

from recommender import limits
from recommender.errors import InvalidInput, Unavailable
from recommender.records import Read, ReadsRecorded
from recommender.runtime.group_commit import GroupCommit
from recommender.serving.decisions import Decider, Decision
from recommender.serving.entries import Entries
from recommender.serving.feedback import Feedback
from recommender.serving.handler import GroupHandler, Turn
from recommender.serving.reads import CheckedReads
from recommender.serving.requests import CheckedRequest
from recommender.store.engine.database import Database
from recommender.store.log import hidden, impression_log
from recommender.store.readers.reads import known_articles

PIECE = 4000  # impressions or reads in one transaction
SMALL = 500  # impressions, up to which a call does not wait for larger ones to be written


class LongCalls:
    """Works calls of any size through the writer, a piece at a time."""

    def __init__(self, database: Database, handler: GroupHandler, writer: GroupCommit) -> None:
        self._database, self._handler, self._writer = database, handler, writer
        self._writing = threading.Lock()  # or a group could hold a piece of every call in hand

    def decide(self, requests: Sequence[CheckedRequest], field: str) -> list[Decision]:
        """Choose for all the requests, and log all or none. `field` names them in an error."""
        while True:
            decider, decisions = self._handler.decider(requests), list[Decision]()
            for index, request in enumerate(requests):
                at = f"{field}[{index}].request_id" if len(requests) > 1 else "request_id"
                if conflict := decider.conflict(request, at):
                    raise conflict
            turn = Turn(_steps(decider, requests, decisions, field))
            while not self._writer.submit(turn):
                pass
            try:
                self._write(decider.entries)
                return decisions
            except Unavailable:
                raise
            except Exception:
                # If a retry of this call got there first, the next round finds its answers.
                with self._database.read() as session:
                    if not impression_log.replies(session, list(decider.entries.replies)):
                        raise

    def record_feedback(self, feedback: Feedback) -> None:
        """Record feedback about any number of impressions. If one of them is at fault, none is recorded.

        An outage can leave some pieces recorded. They count once when the call is sent again.
        """
        pieces = feedback.pieces(PIECE)
        with self._writing if len(pieces) > 1 else nullcontext():
            for piece in pieces if len(pieces) > 1 else ():
                self._writer.submit(replace(piece, only_check=True))
            for piece in pieces:
                self._writer.submit(piece)

    def record_reads(self, reads: Sequence[Read], kept: bool) -> ReadsRecorded:
        """Record any number of reads, or only count them unless histories are `kept`.

        An outage can leave some pieces recorded. They count once when the call is sent again.
        """
        if kept and 0 < len(reads) <= SMALL:
            return self._writer.submit(CheckedReads(reads))
        whole = CheckedReads(reads)
        with self._database.read() as session:
            known = known_articles(session, whole.article_ids())
        # A reader's rows lie together, so a piece with few readers writes few pages.
        wanted = sorted((one for one in reads if kept and one.article_id in known), key=attrgetter("user_id"))
        for start in range(0, len(wanted), PIECE):
            with self._writing:
                self._writer.submit(CheckedReads(wanted[start : start + PIECE], known))
        return whole.result(known, kept)

    def _write(self, entries: Entries) -> None:
        small = len(list(entries.pieces(SMALL))) == 1
        with nullcontext() if small else self._writing:
            if small or len(pieces := list(entries.pieces(PIECE))) == 1:
                self._writer.submit(entries)
                return
            batches: list[int] = []
            try:
                for piece in pieces:
                    batches += self._writer.submit(Entries(entries.now, piece, hide=True))
                self._writer.submit(Entries(entries.now, replies=entries.replies, reveal=batches))
            except BaseException:
                with suppress(Unavailable):  # then a later refresh clears them away
                    hidden.discard(self._database, batches)
                raise
            # The frequency cap's counts are not part of the log, and an error now would say that nothing was logged.
            with suppress(Unavailable):
                for start in range(0, len(entries.sightings), PIECE):
                    self._writer.submit(Entries(entries.now, sightings=entries.sightings[start : start + PIECE]))


def _steps(
    decider: Decider, requests: Sequence[CheckedRequest], decisions: list[Decision], field: str
) -> Iterator[None]:
    """Choose a few slates at each step, and stop once the answers or what they store have passed their limits."""
    answered, stored, counted, rows, slates = 0, 0, 0, set[object](), decider.entries.slates
    for decision in decider.decide(requests):
        if decision:
            decisions.append(decision)
            answered += sum(one.answer_size for one in decision.versions)
        for entry in slates[counted:]:
            sizes = entry.shared_rows()
            stored += sum(size for key, size in sizes.items() if key not in rows)
            rows.update(sizes)
        counted = len(slates)
        if answered > limits.ANSWER_BYTES:
            reason = f"would be answered with over {limits.ANSWER_BYTES // 2**20} MiB of titles, URLs and metadata"
            raise InvalidInput(f"{reason}; send fewer at a time", field)
        if stored > limits.STORED_BYTES:
            reason = f"would store over {limits.STORED_BYTES // 2**20} MiB of attributes, filters and inline articles"
            raise InvalidInput(f"{reason}; send fewer at a time", field)
        yield
