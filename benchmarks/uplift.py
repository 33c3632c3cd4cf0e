"""The figures of uplift in docs/performance.md. Times are processor seconds on one thread."""

import time
import tracemalloc
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import header, row
from benchmarks.uplift_segments import planted_segments
from recommender.files.options import FileOptions
from recommender.files.uplift import read_trial
from recommender.uplift import METHODS, analyse, fit, qini_coefficient

PEER = "causalml's forest"


def uplift(arguments):
    import sklearn.ensemble  # noqa: F401  (threadpoolctl limits only the libraries that are loaded)

    with threadpool_limits(1):
        if arguments.hillstrom:
            hillstrom(Path(arguments.hillstrom))
        else:
            print("Pass --hillstrom FILE for the comparison on the e-mail experiment.")
        for part in (known_effects, false_alarms, planted_segments, growth):
            print()
            part()


def peer(columns, treated, outcomes, new, seed):
    import pandas as pd
    from causalml.inference.tree import UpliftRandomForestClassifier

    both = pd.get_dummies(pd.concat([pd.DataFrame(columns), pd.DataFrame(new)])).to_numpy(float)
    forest = UpliftRandomForestClassifier(
        control_name="control", n_estimators=100, max_depth=5, min_samples_leaf=200, random_state=seed, n_jobs=1
    )
    forest.fit(X=both[: len(treated)], treatment=np.where(treated, "treated", "control"), y=outcomes.astype(int))
    return forest.predict(both[len(treated) :]).ravel()


def predict(method, columns, treated, outcomes, new, seed):
    if method == PEER:
        return peer(columns, treated, outcomes, new, seed)
    return fit(columns, treated, outcomes, method, seed).score(new)


def hillstrom(path):
    trial = read_trial(
        path, FileOptions(ignore=("conversion", "spend")), "segment", "No E-Mail", "Womens E-Mail", "visit"
    )
    rows = len(trial.treated)
    splits = [np.split(np.random.default_rng(seed).permutation(rows), [int(0.7 * rows)]) for seed in range(10)]

    def part(chosen):
        return {name: column[chosen] for name, column in trial.columns.items()}

    def coefficient(method, seed, train, test):
        scores = predict(method, part(train), trial.treated[train], trial.outcomes[train], part(test), seed)
        return qini_coefficient(scores, trial.treated[test], trial.outcomes[test])

    def paired(differences):
        return f"{differences.mean():+.4f} ± {differences.std(ddof=1) / np.sqrt(len(differences)):.4f}"

    header("Method", "Mean Qini coefficient", "Less the peer's, ± standard error", "Seconds a split")
    found = {}
    for method in (PEER, *METHODS):
        started = time.process_time()
        found[method] = np.array([coefficient(method, seed, *split) for seed, split in enumerate(splits)])
        seconds = (time.process_time() - started) / len(splits)
        row(method, f"{found[method].mean():.4f}", paired(found[method] - found[PEER]), f"{seconds:.1f}")
    print(f"\nkdsm less its teacher: {paired(found['kdsm'] - found['tree'])}")


def simulated(rows, seed, binary, effect=None):
    """Columns, treated flags, outcomes and true effects. By default those have a wave, an interaction and a step."""
    rng = np.random.default_rng(seed)
    x, group, treated = rng.normal(size=(8, rows)), rng.choice(list("abcdef"), rows), rng.random(rows) < 0.5
    effects = np.sin(2 * x[0]) + (x[1] * x[2] > 0) - 0.5 + (group == "a") if effect is None else np.full(rows, effect)
    baseline = x[3] + np.abs(x[4])
    if binary:
        effects = 0.08 * effects
        outcomes = rng.random(rows) < 0.3 + 0.1 * np.tanh(baseline) + treated * effects
    else:
        outcomes = 2 * baseline + treated * effects + rng.normal(0, 2, rows)
    return {"group": group} | {f"x{index}": column for index, column in enumerate(x)}, treated, outcomes, effects


def known_effects():
    def explained(method, binary, seed):
        new, _, _, effects = simulated(10_000, 100 + seed, binary)
        scores = predict(method, *simulated(20_000, seed, binary)[:3], new, seed)
        return 1 - np.mean((scores - effects) ** 2) / effects.var()

    header("Method", "R² of the true effect, 0/1 outcome", "Amounts")
    for method in (PEER, *METHODS):
        kinds = (True,) if method == PEER else (True, False)
        cells = [f"{np.mean([explained(method, binary, seed) for seed in range(3)]):.2f}" for binary in kinds]
        row(method, *cells, *["-"] * (2 - len(cells)))


def false_alarms(runs=30):
    header("True effect", "none", "uniform", "varies")
    for name, effect in (("None", 0.0), ("The same for all", 2.0)):
        trials = (simulated(2000, seed, seed % 2 == 0, effect)[:3] for seed in range(runs))
        verdicts = [analyse(*trial).report.verdict for trial in trials]
        row(name, *map(verdicts.count, ("none", "uniform", "varies")))


def growth():
    """The times include the cost of tracing memory."""
    header("Rows", "Seconds", "Peak MB allocated")
    for rows in (20_000, 200_000):
        trial = simulated(rows, 0, True)[:3]
        tracemalloc.start()
        started = time.process_time()
        analyse(*trial)
        row(f"{rows:,}", f"{time.process_time() - started:.0f}", tracemalloc.get_traced_memory()[1] // 10**6)
        tracemalloc.stop()
