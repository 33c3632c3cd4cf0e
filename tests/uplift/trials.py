import numpy as np


def trial(rows, effect, seed=0, binary=False, share=0.5):
    """Columns, treated flags, outcomes and true effects. `effect` is a function of the columns."""
    rng = np.random.default_rng(seed)
    columns = {
        "age": rng.integers(18, 80, rows).astype(float),
        "plan": rng.choice(["free", "gold", "trial"], rows),
        "noise": rng.normal(size=rows),
    }
    treated, effects = rng.random(rows) < share, effect(columns) * np.ones(rows)
    if binary:
        return columns, treated, rng.random(rows) < 0.3 + columns["age"] / 400 + treated * effects / 4, effects / 4
    return columns, treated, columns["age"] / 20 + treated * effects + rng.normal(size=rows), effects


def by_plan(columns):
    return 1.0 * (columns["plan"] == "gold") - 1.0 * (columns["plan"] == "trial")
