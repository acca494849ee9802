import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from labctl.data import load
from labctl.learning import defaults
from labctl.learning.learner import Learner
from labctl.learning.network import exact_forward
from labctl.learning.neurons import ShiftedSigmoid, SquareLaw, Tanh, ValveCurve
from labctl.learning.normalisation import count_sums_past_bias
from labctl.learning.rules import RULES
from labctl_drivers.errors import Refusal

INPUTS = np.random.default_rng(0).random((30, 5))
LABELS = INPUTS[:, :3].argmax(axis=1)
SIZES = (5, 4, 3)
SUMS = np.linspace(0, 10, 81)
NEURONS = {
    "concave": ValveCurve(SUMS, 0.2 + 0.8 * (1 - np.exp(-SUMS / 4.6))),
    "steep": ValveCurve(SUMS, 0.3 + 0.7 * SUMS**5 / (SUMS**5 + 2.75**5)),
    "tanh": Tanh(),
    "square-law": SquareLaw(1, 2),
}


def advance(learner, steps):
    for _ in range(steps):
        network = learner.network
        forward = exact_forward(network, learner.neuron, INPUTS)
        learner.update(network, forward, LABELS, 0.5)
    return learner


def numbers(network):
    return np.concatenate([array.ravel() for array in network.weights + network.biases])


@pytest.mark.parametrize("rule", RULES)
def test_a_restored_learner_goes_on_bit_for_bit(rule, tmp_path):
    first = advance(Learner(rule, SIZES, SquareLaw(), INPUTS, 1, step=0.7), 5)
    np.savez(tmp_path / "state.npz", **first.state())
    second = Learner(rule, SIZES, SquareLaw(), INPUTS, 2)
    with np.load(tmp_path / "state.npz") as state:
        second.restore(state)
    np.testing.assert_array_equal(numbers(advance(first, 5).network), numbers(advance(second, 5).network))


def test_the_state_of_another_network_is_refused():
    state = Learner("backprop", (5, 1, 3), Tanh(), INPUTS, 0).state()
    with pytest.raises(Refusal, match="saved state"):
        Learner("backprop", SIZES, Tanh(), INPUTS, 0).restore(state)


def test_snapshots_never_change():
    learner = Learner("backprop", SIZES, Tanh(), INPUTS, 0)
    snapshot = learner.network
    before = numbers(snapshot)
    assert not np.array_equal(numbers(advance(learner, 2).network), before)
    np.testing.assert_array_equal(numbers(snapshot), before)
    assert not snapshot.weights[0].flags.writeable


def test_readout_moves_only_the_last_layer():
    learner = Learner("readout", (5, 4, 4, 3), ShiftedSigmoid(), INPUTS, 0)
    before, after = learner.network, advance(learner, 5).network
    assert list(map(np.array_equal, before.weights, after.weights, strict=True)) == [True, True, False]


def test_fine_tuning_starts_from_the_given_weights_and_moves_gently():
    initial = advance(Learner("backprop", SIZES, ShiftedSigmoid(), INPUTS, 0), 5).network
    moves = []
    for step in (None, 1.0):
        learner = Learner("backprop", SIZES, ShiftedSigmoid(), INPUTS[:9], 1, initial=initial, step=step)
        np.testing.assert_allclose(numbers(learner.network), numbers(initial))
        moves.append(np.linalg.norm(numbers(advance(learner, 1).network) - numbers(initial)))
    assert 0 < moves[0] < moves[1] / 2


def test_measured_dither_sums_are_used():
    learner = Learner("local-dither", SIZES, Tanh(), INPUTS, 0)
    network = learner.network
    learner.update(network, exact_forward(network, Tanh(), INPUTS), LABELS, 0, lambda *_: np.zeros((30, 3)))
    np.testing.assert_allclose(learner.network.weights[0], network.weights[0], rtol=0.01)  # decay alone


@pytest.mark.parametrize("rule", RULES)
def test_no_input_takes_a_square_law_sum_past_the_bias(rule):
    neuron = SquareLaw(1, 2)
    network = advance(Learner(rule, SIZES, neuron, INPUTS, 0, step=300), 30).network
    forward = exact_forward(network, neuron, np.indices([2] * 5).reshape(5, -1).T.astype(float))
    assert count_sums_past_bias(forward, neuron) == 0
    assert max(np.abs(sums).max() for sums in forward.sums) > 1.5


def test_constant_inputs_give_finite_weights():
    learner = Learner("backprop", SIZES, ShiftedSigmoid(), np.zeros((1, 5)), 0)
    assert np.isfinite(numbers(advance(learner, 3).network)).all()


@pytest.mark.parametrize("step", [0.0, -1.0, float("nan")])
def test_a_bad_step_is_refused(step):
    with pytest.raises(Refusal, match="step"):
        Learner("backprop", SIZES, Tanh(), INPUTS, 0, step=step)


@given(
    st.sampled_from(list(RULES)),
    st.integers(1, 300),
    st.integers(1, 10**6),
    st.sampled_from([0, 40, 186, 1000]),
)
def test_default_plans_are_bounded(rule, hidden, rows, lenslets):
    plan = defaults.plan(RULES[rule], (196, hidden, 10), rows, lenslets)
    assert 1 <= plan.batch_size <= min(rows, defaults.LARGEST_BATCH)
    assert plan.in_flight == (2 if lenslets else 1)
    assert plan.epochs * rows == pytest.approx(plan.steps * plan.batch_size)
    frames = 2 * plan.batch_size * (hidden + 10) / lenslets if lenslets else 3 * plan.batch_size
    assert plan.steps == defaults.LEAST_STEPS or plan.steps * frames <= defaults.MOST_FRAMES


def test_validation_keeps_to_its_share_and_ignores_chance():
    plan = defaults.plan(RULES["backprop"], (13, 6, 3), 89, 186)
    assert [plan.validation_count(446, cost) for cost in (0, 1, 6, 16)] == [0, 8, 3, 0]
    assert not defaults.clearly_worse(3, 1) and not defaults.clearly_worse(110, 100)
    assert defaults.clearly_worse(5, 1)


@pytest.mark.parametrize(("rule", "frames"), [("backprop", 224), ("local-dither", 448)])
def test_xor_within_its_frames(trained_error, rule, frames):
    data = load("xor")
    assert (
        sum(trained_error(data, rule, ShiftedSigmoid(), seed, frames=frames) > 0 for seed in range(50)) <= 1
    )


@pytest.mark.parametrize("rule", ["backprop", "local-dither"])
@pytest.mark.parametrize("neuron", NEURONS)
def test_defaults_learn_wine_on_any_neuron(trained_error, rule, neuron):
    assert np.mean([trained_error(load("wine", seed=s), rule, NEURONS[neuron], s) for s in range(5)]) <= 5


def test_local_learns_what_readout_does_not(trained_error):
    local, readout = (
        np.mean([trained_error(load("wine", seed=s), rule, ShiftedSigmoid(), s) for s in range(10)])
        for rule in ("local", "readout")
    )
    assert local <= min(8, readout / 2)
