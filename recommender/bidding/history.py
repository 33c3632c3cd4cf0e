"""Keeps a bidder's outcomes in order of time, so that those from before a change in the market can be forgotten.

Outcomes are counted in blocks, which are merged as they age. So their number grows only with the log of the outcomes.
"""

from bisect import bisect_right
from dataclasses import dataclass, field

_SMALLEST_BLOCK, _USUAL_BLOCK = 25, 100  # outcomes
_BLOCK_SHARE = 1 / 16  # of the outcomes kept, between those two sizes
_CELLS_PER_OUTCOME = 100  # a test reads every cell, so a long history is tested less often
_MERGE_TESTED, _MERGE_WAITING = 0.5, 0.05  # the largest merged block, as a share of the outcomes after it
_DELAYS_KEPT = 100
_USUAL_DELAY = 0.9  # a quantile
_STRAGGLER = 3.0  # times the usual delay

Counts = dict[float, tuple[int, int]]  # by bid: trials and clicks


def count(counts: Counts, bid: float, trials: int, clicks: int) -> None:
    """Add trials and clicks to the counts at one bid."""
    tried, clicked = counts.get(bid, (0, 0))
    counts[bid] = tried + trials, clicked + clicks


@dataclass
class Block:
    """Counts the outcomes of the bids that were made from one time to another."""

    first: float
    last: float
    trials: int = 0
    clicks: int = 0
    counts: dict[str, Counts] = field(default_factory=dict)  # by location

    def add(self, location: str, bid: float, trials: int, clicks: int) -> None:
        """Count outcomes at one location and bid."""
        count(self.counts.setdefault(location, {}), bid, trials, clicks)
        self.trials += trials
        self.clicks += clicks

    def absorb(self, later: "Block") -> None:
        """Take in the outcomes of a later block."""
        self.last = later.last
        for location, counts in later.counts.items():
            for bid, pair in counts.items():
                self.add(location, bid, *pair)

    def remove(self, location: str) -> None:
        """Take out a location's outcomes."""
        for trials, clicks in self.counts.pop(location, {}).values():
            self.trials -= trials
            self.clicks -= clicks


@dataclass
class History:
    """Holds the blocks, oldest first. A time is that of the bid, on any clock that does not go below 0."""

    blocks: list[Block] = field(default_factory=list)
    block_size: int = _SMALLEST_BLOCK
    untested: int = 0  # outcomes since the last test for a change
    began: float = 0.0  # the time of the last change in the whole market
    began_at: dict[str, float] = field(default_factory=dict)  # by location: that of a later change in it alone
    miss_delays: list[float] = field(default_factory=list)  # how far the latest misses were behind the newest outcome
    click_delays: list[float] = field(default_factory=list)

    @property
    def newest(self) -> float:
        """Return the time of the latest bid that has an outcome."""
        return self.blocks[-1].last if self.blocks else 0.0

    def add(self, location: str, bid: float, trials: int, clicks: int, at: float) -> bool:
        """Count outcomes in the block of their time. Return false instead if the market has changed since then."""
        blocks, delays = self.blocks, self.click_delays if clicks else self.miss_delays
        if not blocks or self._ends(blocks[-1], at):
            blocks.append(Block(at, at))
        block = blocks[-1]
        block.last = max(block.last, at)
        delays.append(block.last - at)
        self.untested += trials or clicks
        if at < self.began_at.get(location, self.began):
            return False
        if at < block.first:
            block = blocks[max(bisect_right(blocks, at, key=lambda one: one.first) - 1, 0)]
        block.add(location, bid, trials, clicks)
        return True

    def begin_test(self) -> bool:
        """Tell whether enough outcomes have come for another test, and if so start to count anew."""
        if self.untested < self.block_size:
            return False
        self.untested = 0
        self.miss_delays, self.click_delays = _thinned(self.miss_delays), _thinned(self.click_delays)
        return True

    def complete(self) -> list[Block]:
        """Return the blocks whose outcomes have all but surely come.

        Where clicks come sooner than misses, or later, the newest blocks would look like a change, so they must wait.
        """
        wait = max(_longest(self.miss_delays), _longest(self.click_delays))
        return [block for block in self.blocks if not wait or block.last < self.newest - wait]

    def merge(self) -> None:
        """Merge neighbours that are small for their age, and choose the size of the next block."""
        tested = len(self.complete())
        self.blocks = _merged(self.blocks[:tested], _MERGE_TESTED) + _merged(self.blocks[tested:], _MERGE_WAITING)
        cells = sum(len(counts) for block in self.blocks for counts in block.counts.values())
        usual = min(int(_BLOCK_SHARE * sum(block.trials for block in self.blocks)), _USUAL_BLOCK)
        self.block_size = max(_SMALLEST_BLOCK, usual, cells // _CELLS_PER_OUTCOME)

    def rewind(self, now: float) -> None:
        """Bring future times back to now. A clock that once ran ahead would otherwise make every outcome look old."""
        for block in self.blocks:
            block.first, block.last = min(block.first, now), min(block.last, now)
        self.began = min(self.began, now)
        self.began_at = {name: min(at, now) for name, at in self.began_at.items()}

    def forget(self, before: int, location: str | None) -> None:
        """Forget the outcomes in the blocks before that index, of one location or of all."""
        if location is None:
            del self.blocks[:before]
            self.began, self.block_size = self.blocks[0].first, _SMALLEST_BLOCK
            self.began_at = {name: at for name, at in self.began_at.items() if at > self.began}
            return
        self.began_at[location] = self.blocks[before].first
        for block in self.blocks[:before]:
            block.remove(location)

    def totals(self) -> dict[str, Counts]:
        """Return the counts of all the blocks together, by location."""
        whole = Block(0.0, 0.0)
        for block in self.blocks:
            whole.absorb(block)
        return whole.counts

    def _ends(self, block: Block, at: float) -> bool:
        """Tell whether an outcome should begin a new block after the newest one.

        Outcomes of one time may come sorted into clicks and misses, so they are parted only by a test, and only once
        both kinds have come.
        """
        if block.trials < self.block_size or at < block.last:
            return False
        return at > block.last or (not self.untested and 0 < block.clicks < block.trials)


def _merged(blocks: list[Block], share: float) -> list[Block]:
    """Merge the neighbours that together hold no more than that share of the outcomes after them."""
    later, since = blocks[-1:], 0
    for block in reversed(blocks[:-1]):
        if block.trials + later[-1].trials <= share * since:
            block.absorb(later.pop())
        else:
            since += later[-1].trials
        later.append(block)
    return later[::-1]


def _thinned(delays: list[float]) -> list[float]:
    """Keep the latest delays, or an even sample if many have come at once, because those come sorted by time."""
    step = len(delays) // _DELAYS_KEPT
    return sorted(delays)[::-step] if step > 1 else delays[-_DELAYS_KEPT:]


def _longest(delays: list[float]) -> float:
    """Return the longest delay to wait for. A few stragglers are too few to pass for a change."""
    return min(max(delays), _STRAGGLER * sorted(delays)[int(_USUAL_DELAY * len(delays))]) if delays else 0.0
