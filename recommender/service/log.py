"""The service's methods that add files to the log and analyse it. DuckDB is loaded only when a file is read."""

import os
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recommender.bandit.outcomes.objective import CLICK
from recommender.errors import InvalidInput
from recommender.evaluation import off_policy
from recommender.evaluation.off_policy import Evaluation
from recommender.files.options import LogOptions
from recommender.records import LATEST
from recommender.runtime.clock import period
from recommender.runtime.validation import convert
from recommender.runtime.workers import one_core
from recommender.service.base import Parts, silent
from recommender.store.log import imports
from recommender.store.log.imports import Import
from recommender.store.readers import imported_clicks

if TYPE_CHECKING:
    from recommender.files.importing import LogImported, Progress


class LogCalls(Parts):
    """Imports logs, and evaluates policies."""

    def evaluate(
        self,
        policy: str,
        options: Mapping[str, Any] | None = None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        outcome: str = CLICK,
        by: str | None = None,
        periods: int | None = None,
        progress: "Progress | None" = None,
    ) -> Evaluation:
        """Estimate from the log what a policy would have earned for each impression.

        `outcome` is `click`, the name of another outcome, or `objective` for the weighted total.
        """
        start, end = period(since, until)
        if periods is not None and convert(periods, int) < 1:
            raise InvalidInput("must be at least 1", "periods")
        times = start or 0, LATEST.timestamp() if end is None else end, self._now()
        database, workers, report = self._database, self._workers, progress or silent
        with one_core():
            return off_policy.evaluate(
                database, self.settings, workers, policy, options or {}, times, outcome, by, periods, report
            )

    def import_log(
        self, path: str | os.PathLike[str], progress: "Progress | None" = None, force: bool = False, **options: Any
    ) -> "LogImported":
        """Add a file's impressions and clicks, all or none. Rows that are in the log already are skipped.

        Without `force`, raises `Conflict` for a file that plainly contradicts the log. The options are `LogOptions`.
        """
        from recommender.files import log_import

        checked, force = convert(options, LogOptions), convert(force, bool)
        self._learning.settle()
        imported = log_import.import_log(self._database, Path(path), checked, force, self._now, progress or silent)
        imported_clicks.add_reads(self._database, self._now(), self.settings.reader_history)
        self._learning.settle()
        self._watcher.changed()
        return imported

    def imports(self) -> list[Import]:
        """List the imports of logs that can be undone, the oldest first."""
        with self._database.read() as session:
            return imports.every(session)

    def undo_import(self, number: int) -> Import:
        """Delete what an import of a log added. The next refresh is a refit. If it fails, call it again."""
        from recommender.store.undo import undo

        self._learning.settle()
        undone = undo.undo(self._database, number, self._now(), self.settings.reader_history)
        self._learning.settle()
        self._watcher.changed()
        return undone
