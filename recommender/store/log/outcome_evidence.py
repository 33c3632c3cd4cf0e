"""Reads the log for the outcome model: each settled click, and each rise of a named outcome, once."""

import numpy as np

from recommender.bandit.outcomes.sums import Impressions, Rises
from recommender.store.engine.database import Database
from recommender.store.log import exclusions, named_outcomes, rows
from recommender.store.log.batches import Batches, still_there

_COLUMNS = ("article_version", "shown_at", "weight")


def impressions(database: Database, batches: Batches) -> Impressions:
    """Return the batches' impressions and clicks that may be learnt from."""
    found = rows.events(database, batches, _COLUMNS)
    return Impressions(*(found[name] for name in (*_COLUMNS, "is_shown", "reward")))


def rises(database: Database, batches: Batches, name: str) -> Rises:
    """Return the rises of one outcome that are in these batches, and may be learnt from.

    The archive has only each impression's last value, which is then one rise from 0.
    """
    here = batches.files == 0
    with database.read() as session:
        which, parameters = session.among("n.batch", batches.ids[here])
        sql = f"""SELECT n.batch, i.article_version, i.shown_at, {rows.SQL["weight"]}, n.value, n.previous,
                CASE WHEN {named_outcomes.STANDS} THEN 1 ELSE 0 END
            FROM named_outcomes n CROSS JOIN impressions i
            WHERE {which} AND n.name = :name AND i.id = n.impression AND i.learn = 1 {exclusions.condition(session)}"""
        stored = np.array(list(map(tuple, session.run(sql, name=name, **parameters))), "i8,i8,f8,f8,f8,f8,f8")
        here[here] = still_there(session, batches.ids[here])  # The others have moved to the archive meanwhile.
    stored = stored[np.isin(stored["f0"], batches.ids[here])]
    *archived, value = rows.impressions(database, batches[~here], (*_COLUMNS, named_outcomes.COLUMN + name)).values()
    whole = (*archived, value, np.zeros(len(value)), np.ones(len(value)))
    return Rises(*(np.append(stored[f"f{index}"], one[value > 0]) for index, one in enumerate(whole, 1)))
