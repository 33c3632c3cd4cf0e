from collections.abc import Callable

from recommender.settings import Settings
from recommender.store.database import Database


class Archive:
    def __init__(
        self, database: Database, settings: Settings, now: Callable[[], float], settle: Callable[[], None]
    ) -> None:
        pass

    def erase(self, user_id: str) -> None:
        raise NotImplementedError
