"""Find readable rules for who gains and who loses on some rows, and measure them on others."""

from typing import Literal

from recommender.uplift.columns import Floats
from recommender.uplift.evidence import difference
from recommender.uplift.report import Effect, Segment
from recommender.uplift.tree import grow
from recommender.uplift.trial import Trial

DEPTH = 3
SMALLEST_SHARE = 0.04
WORTH_A_RULE = 0.04  # of the variance of the scores


def segments(seen: Trial, scores: Floats, held_out: Trial) -> list[Segment]:
    """Return the segments, the highest effect first.

    The rules follow `scores` (rows,), the model's for the rows `seen`, which are far less noisy than the outcomes.

    The search never meets the held-out outcomes, and the intervals share their 5% between them (Bonferroni).
    """
    fewest = max(15, int(SMALLEST_SHARE * min(seen.treated.sum(), (~seen.treated).sum())))
    leaves = grow(seen, scores * seen.treated, DEPTH, fewest, WORTH_A_RULE * scores.var() * len(seen)).leaves
    features, measured = seen.encoding.features, []
    for leaf in leaves:
        inside = held_out[leaf.holds(held_out.rows)]
        if min(inside.treated.sum(), (~inside.treated).sum()) < 2:
            continue
        effect, _ = difference(inside.residuals * seen.scale, inside.treated, 0.05 / len(leaves))
        rule = " and ".join(features[index].rule(allowed) for index, allowed in leaf.allowed.items()) or "everyone"
        measured.append(Segment(rule, len(inside) / len(held_out), len(inside), effect, _finding(effect)))
    return sorted(measured, key=lambda segment: -segment.effect.value)


def _finding(effect: Effect) -> Literal["gains", "loses", "unclear"]:
    return "gains" if effect.low > 0 else "loses" if effect.high < 0 else "unclear"
