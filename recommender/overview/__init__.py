from collections.abc import Callable

from recommender.access import Keys
from recommender.serving.shelf import Shelf
from recommender.settings import Settings
from recommender.store.database import Database


class Overview:
    def __init__(
        self, database: Database, settings: Settings, now: Callable[[], float], shelf: Callable[[float], Shelf]
    ) -> None:
        pass


class SignIns:
    def __init__(self, database: Database, keys: Keys, now: Callable[[], float]) -> None:
        pass
