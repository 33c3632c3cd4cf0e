from collections.abc import Callable

from recommender.settings import Settings
from recommender.store.database import Database


class Exports:
    def __init__(self, database: Database, settings: Settings, now: Callable[[], float]) -> None:
        pass
