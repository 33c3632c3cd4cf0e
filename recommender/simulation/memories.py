"""Simulated readers remember what they have read, and do not click it again."""

from collections import defaultdict

import numpy as np

from recommender.simulation.site import Tick


class ReaderMemories:
    """Holds what each reader has truly read in one run, which depends on what the player has shown them."""

    def __init__(self) -> None:
        self._read: defaultdict[int, set[str]] = defaultdict(set)

    def unread(self, tick: Tick) -> np.ndarray:
        """Take in a tick's page views, and return whether each of its (requests, offered) articles is still unread."""
        if tick.readers is None:
            return np.ones(tick.rates.shape, bool)
        for reader, name in tick.views:
            self._read[reader].add(name)
        unread = np.ones((len(tick.readers), len(tick.pool)), bool)
        columns = {name: column for column, name in enumerate(tick.pool.ids)}
        for row, reader in zip(unread, tick.readers.tolist(), strict=True):
            row[[columns[name] for name in self._read.get(reader, ()) if name in columns]] = False
        return unread if tick.candidates is None else np.take_along_axis(unread, tick.candidates, axis=1)

    def click(self, tick: Tick, columns: np.ndarray, clicks: np.ndarray) -> None:
        """Remember the clicks on the (requests, count) columns that were shown."""
        if tick.readers is not None:
            for row, position in np.argwhere(clicks):
                self._read[tick.readers.item(row)].add(tick.pool.ids[columns[row, position]])
