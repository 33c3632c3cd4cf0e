"""Bidding as a service."""

from collections.abc import Callable
from typing import Any

from recommender.settings import Settings
from recommender.store.database import Database


class Campaigns:
    def __init__(self, database: Database, settings: Settings, now: Callable[[], float]) -> None:
        self._database, self._settings, self._now = database, settings, now

    def learn(self) -> Any:
        raise NotImplementedError

    def close(self) -> None:
        pass
