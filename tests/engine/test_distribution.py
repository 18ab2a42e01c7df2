import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from pgengine.distribution import Distribution
from pgengine.envs.gymnasium_spaces import from_gymnasium
from pgengine.kernels.distributions import GREEDY, SAMPLE, UNIFORM
from pgengine.kernels.random import new_stream, permutation
from tests.engine import reference
from tests.engine.reference import assert_close, gradients, leaves

layouts = st.tuples(st.lists(st.integers(1, 5), max_size=3), st.integers(0, 3)).filter(any)


def distribution(choices, gaussians, squash="none"):
    parts = [*map(spaces.Discrete, choices), spaces.Box(-1, 1, (gaussians,))]
    return Distribution(from_gymnasium(gymnasium.spaces.Tuple(parts)), squash)


@given(layout=layouts, batch=st.integers(1, 9), ent_coef=st.sampled_from([0.0, 0.3]))
def test_values_and_derivatives_are_torchs(layout, batch, ent_coef):
    rng, pi, choices = np.random.default_rng(batch), distribution(*layout), layout[0]
    outputs, other, tangent = rng.standard_normal((3, batch, pi.outputs), np.float32)
    weights, drawn = rng.standard_normal(batch, np.float32), pi.sample(outputs, SAMPLE, new_stream(0))
    leaf = leaves({"outputs": outputs})
    old = leaf["outputs"].detach()
    log_prob = reference.log_prob(leaf["outputs"], choices, drawn.actions)
    entropy = reference.entropy(leaf["outputs"], choices)

    likelihood = pi.likelihood(outputs, drawn.actions)
    assert_close(drawn.log_probs, log_prob)
    assert_close(likelihood.log_probs, log_prob)
    assert_close(likelihood.entropies, entropy)
    objective = (torch.tensor(weights) * log_prob + ent_coef * entropy).mean()
    assert_close(pi.gradient(likelihood, weights, ent_coef), gradients(objective, leaf)["outputs"])
    moved = leaves({"other": other})
    kl = reference.kl(old, moved["other"], choices)
    assert_close(pi.kl(outputs, other)[0], kl)
    assert_close(pi.kl(outputs, other)[1], gradients(kl, moved)["other"])
    _, product = torch.autograd.functional.vhp(
        lambda new: reference.kl(old, new, choices), old, torch.tensor(tangent).double()
    )
    assert_close(pi.fisher_product(outputs, tangent), product)


def test_samples_follow_the_distribution():
    n, pi = 200_000, distribution([3], 1)
    outputs = np.tile(np.float32([*np.log([0.1, 0.6, 0.3]), 2.0, np.log(0.5)]), (n, 1))
    choice, value = pi.sample(outputs, SAMPLE, new_stream(0)).actions.T
    assert np.bincount(choice.astype(int)) / n == pytest.approx([0.1, 0.6, 0.3], abs=0.005)
    quantiles = torch.distributions.Normal(2.0, 0.5).cdf(torch.tensor(np.sort(value))).numpy()
    assert abs(quantiles - np.arange(n) / n).max() < 1.95 / n**0.5  # Kolmogorov-Smirnov at 0.1%
    assert abs(np.corrcoef(choice, value)[0, 1]) < 4 / n**0.5
    assert pi.sample(outputs[:1], GREEDY, new_stream(0)).actions.tolist() == [[1, 2]]
    choice, value = pi.sample(outputs, UNIFORM, new_stream(0)).actions.T
    assert np.bincount(choice.astype(int)) / n == pytest.approx([1 / 3] * 3, abs=0.005)
    assert np.quantile(value, [0, 0.25, 0.5, 1]) == pytest.approx([-1, -0.5, 0, 1], abs=0.01)


def test_a_squashed_density_integrates_to_one_and_survives_saturation():
    pi = distribution([], 1, squash="sample")
    drawn = pi.sample(np.tile(np.float32([0.5, -0.3]), (20_000, 1)), SAMPLE, new_stream(0))
    order = drawn.actions[:, 0].argsort()
    assert np.trapezoid(np.exp(drawn.log_probs[order]), drawn.actions[order, 0]) == pytest.approx(1, abs=0.002)
    extreme = pi.sample(np.float32([[1e4, 50], [-1e4, -50]]), SAMPLE, new_stream(0))
    assert extreme.actions.tolist() == [[1], [-1]]
    assert np.isfinite(extreme.log_probs).all()


def test_every_order_is_as_likely():
    stream, order, seen = new_stream(0), np.empty(3, np.int64), []
    for _ in range(30_000):
        permutation(stream, order)
        seen.append(order.copy())
    assert np.unique(seen, axis=0, return_counts=True)[1] / 30_000 == pytest.approx([1 / 6] * 6, abs=0.01)
