"""Find readable rules for who gains and who loses, and measure them on rows that did not suggest them."""

import numpy as np

from recommender.uplift.columns import Flags, Floats
from recommender.uplift.evidence import difference
from recommender.uplift.narrowing import FEWEST, narrowed
from recommender.uplift.report import Finding, Segment
from recommender.uplift.tree import Leaf, grow
from recommender.uplift.trial import Trial

DEPTH = 3
SMALLEST_SHARE = 0.04
WORTH_A_RULE = 0.04  # of the variance of the scores
THE_REST = "everyone else"
FINDINGS: dict[float, Finding] = {1: "gains", 0: "unclear", -1: "loses"}


def segments(trial: Trial, seen: Flags, scores: Floats) -> list[Segment]:
    """Return segments that hold each row once: those that gain, the unclear ones, and those that lose.

    A tree suggests them from `scores`, the model's for the rows that `seen` (rows,) marks, which are far less noisy
    than the outcomes. Each leaf is narrowed to the groups in it that share its effect, and is measured on the other
    rows. The intervals share their 5% between them (Bonferroni).
    """
    first, held_out = trial[seen], trial[~seen]
    fewest = max(FEWEST, int(SMALLEST_SHARE * first.smallest_arm))
    leaves = grow(first, scores * first.treated, DEPTH, fewest, WORTH_A_RULE * scores.var() * len(first)).leaves
    cores = [narrowed(trial, leaf) for leaf in leaves]
    miss = 0.05 / (sum(len(own) or 1 for own in cores) + 1)

    def measured(rule: str, inside: Flags, sign: float = 0) -> Segment | None:
        """Return the segment of some held-out rows, unless they are too few or do not confirm the `sign` claimed."""
        if (rows := held_out[inside]).smallest_arm < 2:
            return None
        effect, _ = difference(rows.residuals * trial.scale, rows.treated, miss)
        if sign and min(sign * effect.low, sign * effect.high) <= 0:
            return None
        return Segment(rule, len(rows) / len(held_out), len(rows), effect, FINDINGS[sign])

    def confirmed(parts: list[Leaf]) -> list[tuple[Leaf, Segment]]:
        results = (measured(_rule(trial, part), part.holds(held_out.rows), part.uplift) for part in parts)
        return [(part, segment) for part, segment in zip(parts, results, strict=True) if segment]

    found, rest = [], np.ones(len(held_out), bool)
    for leaf, own in zip(leaves, cores, strict=True):
        for part, segment in confirmed(own) or confirmed([Leaf(0, leaf.allowed)]):
            found.append(segment)
            rest &= ~part.holds(held_out.rows)
    found.sort(key=lambda segment: -segment.effect.value)
    found += filter(None, [measured(THE_REST, rest)])
    return sorted(found, key=lambda segment: list(FINDINGS.values()).index(segment.finding))


def _rule(trial: Trial, leaf: Leaf) -> str:
    features = trial.encoding.features
    return " and ".join(features[index].rule(allowed) for index, allowed in leaf.allowed.items()) or "everyone"
