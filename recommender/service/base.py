"""Opens and closes the parts that all of the service's methods share."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from recommender.bandit.policies import make_policy
from recommender.bidding.campaigns import Campaigns
from recommender.errors import InvalidInput
from recommender.evaluation.experiments import Experiments
from recommender.files.exporting import Exports
from recommender.learning import Learning
from recommender.reports import Overview, SignIns
from recommender.runtime import logs
from recommender.runtime.clock import Clock, seconds
from recommender.runtime.group_commit import GroupCommit
from recommender.runtime.workers import workers_for
from recommender.serving.editorial import Editorial
from recommender.serving.handler import GroupHandler
from recommender.serving.keys import Keys
from recommender.serving.long_calls import LongCalls
from recommender.serving.personalizer import Personalizer
from recommender.serving.watcher import Watcher
from recommender.settings import load_settings
from recommender.store.archive.manager import Archive
from recommender.store.engine.database import Database

if TYPE_CHECKING:
    pass


T = TypeVar("T")


class Parts:
    """Holds the settings, the database and the objects that work on it."""

    def __init__(
        self, database_url: str | None = None, *, clock: Clock | None = None, create: bool = True, **settings: Any
    ) -> None:
        self.settings = load_settings(**settings, **({} if database_url is None else {"database_url": database_url}))
        self._now: Callable[[], float] = (lambda: seconds(clock(), "clock")) if clock else time.time
        make_policy(self.settings.policy, self.settings.policy_options)  # fails before a database is made
        logs.configure_ours()
        self._resources = ExitStack()
        self._database = Database(self.settings.database_url, create=create)
        self.keys = Keys(self._database, self._now)
        self._workers = workers_for(self.settings.scheduler_address)
        self._learning = Learning(self._database, self.settings, self._workers, self._now)
        self._watcher = Watcher(self._database, self.settings, self._learning.site, real_time=clock is None)
        self.experiments = Experiments(
            self._database,
            self._workers,
            self.settings.objective,
            self._now,
            self._learning.prepare,
            self._watcher.changed,
        )
        rng = np.random.default_rng(self.settings.seed)
        handler = GroupHandler(self._database, self._watcher, self.settings, self._now, rng)
        self._writer = GroupCommit(handler.commit)
        self._long_calls = LongCalls(self._database, handler, self._writer)
        self.editorial = Editorial(self._database, self.settings.max_article_age_days, self._now, self._watcher.changed)
        self.personalizer = Personalizer(self._database, self._writer, self._long_calls, self.settings.apprentice_mode)
        self.campaigns = Campaigns(self._database, self.settings, self._now)
        self.archive = Archive(self._database, self.settings, self._now, self._learning.settle)
        self.exports = Exports(self._database, self.settings, self._now)
        self.overview = Overview(self._database, self.settings, self._now, self._watcher.snapshot)
        self.sign_ins = SignIns(self._database, self.keys, self._now)
        for part in (self._database, self._workers, self._watcher, self._writer, self.campaigns):
            self._resources.callback(part.close)

    def close(self) -> None:
        """Commit the work that has queued, and release the database."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def each(items: Iterable[Any], field: str, most: int, check: Callable[[Any], T]) -> list[T]:
    """Check each item of a list of at most `most`. An error names the item by its index."""
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InvalidInput("must be a list", field)
    checked = []
    for index, item in enumerate(items):
        if index == most:
            raise InvalidInput(f"has more than {most:,} entries", field)
        try:
            checked.append(check(item))
        except InvalidInput as error:
            raise error.within(f"{field}[{index}]") from None
    return checked


def silent(done: int, total: int) -> None:
    """Report no progress."""
