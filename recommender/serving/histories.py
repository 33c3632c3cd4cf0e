"""Reads the histories of a group of readers, and matches them with the live articles."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from recommender.bandit.readers.content import Description
from recommender.bandit.readers.history import CLICKED, History, article_key
from recommender.bandit.readers.matching import Match
from recommender.serving.selector import Selector
from recommender.settings import Settings
from recommender.store import descriptions
from recommender.store.engine.database import Session
from recommender.store.readers import histories as stored_histories

Visit = tuple[str, str | None]  # a user id, and the article that is on their screen

_AT_ONCE = 200  # readers
_NO_HISTORY = History(np.zeros(0, np.int64), np.zeros(0, np.int64))


def matches(
    session: Session, settings: Settings, selector_of: Callable[[str], Selector], visits: Sequence[Visit]
) -> dict[Visit, Match]:
    """Return the match of each visit that has a history or an article on the screen."""
    stored = stored_histories.histories(session, list({user_id for user_id, _ in visits}), settings.reader_history)
    known: defaultdict[Selector, dict[Visit, History]] = defaultdict(dict)
    for user_id, related_to in visits:
        if related_to or user_id in stored:
            history = stored.get(user_id, _NO_HISTORY)
            if related_to:
                history = history._replace(related_to=article_key(related_to))
            if not settings.recent_clicks:  # The operator wants articles to be offered again.
                history = history._replace(reads=history.reads | CLICKED)
            known[selector_of(user_id)][user_id, related_to] = history

    found: dict[Visit, Match] = {}
    for selector, histories in known.items():
        matcher, each = selector.prepare_matcher(partial(descriptions.describe, session)), list(histories)
        for some in (each[start : start + _AT_ONCE] for start in range(0, len(each), _AT_ONCE)):
            matched = matcher.matches([histories[one] for one in some], partial(_look_up, session, some))
            found.update(zip(some, matched, strict=True))
    return found


def _look_up(session: Session, visits: Sequence[Visit], keys: list[int]) -> list[Description]:
    """Describe the articles with these keys, which some readers have read or are looking at."""
    on_screen = {name for _, name in visits if name and article_key(name) in keys}
    read = descriptions.ids_read_by(session, [user_id for user_id, _ in visits], keys)
    return descriptions.describe(session, sorted(on_screen.union(read)))
