import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from recommender import InvalidInput
from recommender.uplift import METHODS, analyse, fit
from recommender.uplift.blend import MEMBERS, SIMPLE, stack, weigh
from recommender.uplift.kdsm import matched_pairs, pair_slopes
from recommender.uplift.network import Network
from tests.uplift.trials import by_plan, trial


def explained(scores, effects):
    return 1 - np.mean((scores - effects) ** 2) / effects.var()


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_recovers_the_size_of_an_effect_from_unequal_arms(method, binary):
    new, _, _, effects = trial(500, by_plan, 1, binary)
    model = fit(*trial(3000, by_plan, 0, binary, share=0.3)[:3], method)
    assert explained(model.score(new), effects) > 0.6


def test_the_student_smooths_its_teachers_steps():
    def hill(columns):
        return 2 * np.exp(-(columns["noise"] ** 2)) + columns["age"] / 40

    new, _, _, effects = trial(1000, hill, 1)
    teacher, trainer, line = (
        explained(fit(*trial(3000, hill)[:3], method).score(new), effects) for method in ("tree", "kdsm", "linear")
    )
    assert trainer > teacher > line


@pytest.mark.parametrize("binary", [False, True])
def test_the_students_gradient_is_that_of_its_loss(binary):
    rng = np.random.default_rng(0)
    network, matrix = Network(3, np.zeros(2), rng), rng.normal(size=(5, 3))
    network.weights = rng.normal(0, 0.3, len(network.weights))
    outcomes, taught = rng.integers(2, size=(5, 2)), rng.normal(size=5)

    def loss(weights):
        network.weights = weights
        outputs = network.forward(matrix)[0]
        means = expit(outputs) if binary else outputs
        fits = np.logaddexp(0, outputs) - outcomes * outputs if binary else (outputs - outcomes) ** 2 / 2
        return fits.sum() + 0.7 * ((taught - means[:, 1] + means[:, 0]) ** 2).sum()

    outputs, inputs = network.forward(matrix)
    gradient = network.gradient(inputs, pair_slopes(outputs, outcomes, taught, 0.7, binary))
    weights, nudge = network.weights, rng.normal(0, 1e-7, len(gradient))
    assert (loss(weights + nudge) - loss(weights - nudge)) / 2 == pytest.approx(gradient @ nudge, rel=1e-4)


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1))
def test_pairs_join_the_two_arms_of_a_leaf_and_use_a_row_once(rows):
    leaves, treated = map(np.array, zip(*rows, strict=True))
    pairs = matched_pairs(leaves, treated, np.ones(len(rows), bool), np.random.default_rng(0))
    assert (treated[pairs] == [False, True]).all()
    assert (leaves[pairs[:, 0]] == leaves[pairs[:, 1]]).all()
    assert len(set(pairs.ravel())) == 2 * sum(min(rows.count((n, True)), rows.count((n, False))) for n in range(4))


def test_the_blend_weighs_what_foretells_and_drops_what_does_not():
    truth, junk, noise = np.random.default_rng(0).normal(size=(3, 20_000))
    assert stack(np.column_stack([truth, junk, -truth + junk]), truth + noise) == pytest.approx([1, 0, 0], abs=0.03)


@pytest.mark.parametrize(("curved", "least", "most"), [(0, 0.8, 1.001), (0.3, 0, 0.35)])
def test_flexible_methods_count_only_where_they_are_shown_to_help(curved, least, most):
    rng, simple = np.random.default_rng(0), np.isin(list(MEMBERS), SIMPLE)
    line, curve, noise = rng.normal(size=(3, 5000))
    flexible = curved * curve[:, None] + 0.2 * rng.normal(size=(5000, len(MEMBERS)))
    weights = weigh(0.3 * line[:, None] + flexible * ~simple, 0.3 * line + curved * curve + noise)
    assert least < weights[simple].sum() < most


def test_scores_follow_the_seed_and_the_outcomes_units():
    columns, treated, outcomes, _ = trial(400, by_plan)
    scores = fit(columns, treated, outcomes, "kdsm", 3).score(columns)
    assert (analyse(columns, treated, outcomes, "kdsm", 3).model.score(columns) == scores).all()
    assert (fit(columns, treated, outcomes, "kdsm", 4).score(columns) != scores).any()
    assert fit(columns, treated, outcomes * 1024, "kdsm", 3).score(columns) == pytest.approx(scores * 1024)


def test_untidy_columns():
    columns, treated, outcomes, _ = trial(2000, lambda columns: 2.0 * (columns["noise"] > 0.5))
    columns["noise"] = np.where(columns["noise"] > 0.5, None, columns["noise"])
    columns |= {"row": np.arange(2000), "email": [f"u{n}@x" for n in range(2000)], "one": [1] * 2000}
    report, model = analyse(columns | {"after": outcomes + 3 * treated}, treated, outcomes, "tree")
    assert (list(report.left_out), report.unbalanced) == (["row", "email", "one"], ["after"])

    report, model = analyse(columns, treated, outcomes, "tree")
    assert (report.segments[0].rule, report.segments[0].finding) == ("noise is missing", "gains")
    new = {"age": [None, 1e12], "plan": ["unheard of", None], "noise": [np.nan, 0]}
    assert model.score(new) == pytest.approx([2, 0], abs=0.3)
    with pytest.raises(InvalidInput, match="age: holds text"):
        model.score(new | {"age": ["old", "young"]})
    with pytest.raises(InvalidInput, match="no column 'plan'"):
        model.score({"age": [1], "noise": [1]})


def test_the_smallest_trial_with_one_success():
    columns, treated = {"x": np.arange(40) % 3}, np.arange(40) < 20
    report, model = analyse(columns, treated, np.arange(40) == 0)
    assert report.verdict == "none"
    assert np.abs(model.score(columns)).max() < 0.3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"treated": [True] * 100}, "control arm is empty"),
        ({"treated": np.arange(100) < 5}, "treated arm has only 5 rows"),
        ({"treated": np.arange(100) % 3}, "true or false"),
        ({"outcomes": [0] * 100}, "is 0 in every row"),
        ({"outcomes": [1] * 99 + [None]}, "nan at index 99"),
        ({"columns": {"x": [1] * 100}}, "no column is left.*'x' is constant"),
        ({"columns": {"x": [1, 1, 2]}}, "have 3 rows"),
        ({"method": "magic"}, "not one of auto"),
    ],
)
def test_bad_arguments(change, message):
    arguments = dict(zip(("columns", "treated", "outcomes"), trial(100, by_plan), strict=False))
    with pytest.raises(InvalidInput, match=message):
        fit(**arguments | change)
