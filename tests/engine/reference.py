"""Networks and distributions in plain float64 torch, sharing no code with the engine."""

import numpy as np
import torch
from torch.distributions import Categorical, Normal


def leaves(state):
    return {name: torch.tensor(array, dtype=torch.float64, requires_grad=True) for name, array in state.items()}


def network(weights, name, x, activation):
    x = torch.as_tensor(x, dtype=torch.float64)
    layers = sum(key.startswith(f"{name}.") and key.endswith(".weight") for key in weights)
    for layer in range(layers):
        x = x @ weights[f"{name}.{layer}.weight"].T + weights.get(f"{name}.{layer}.bias", 0)
        if layer < layers - 1:
            x = getattr(torch, activation)(x)
    constants = weights.get(f"{name}.constants")
    return x if constants is None else torch.hstack([x, constants.expand(len(x), -1)])


def factors(outputs, choices):
    """One torch distribution for each column of an action."""
    *logits, rest = outputs.split([*choices, outputs.shape[1] - sum(choices)], dim=1)
    means, log_stds = rest.T.reshape(2, rest.shape[1] // 2, len(rest))
    gaussians = [Normal(mean, log_std.exp()) for mean, log_std in zip(means, log_stds, strict=True)]
    return [Categorical(logits=part) for part in logits] + gaussians


def log_prob(outputs, choices, actions):
    columns = torch.tensor(actions, dtype=torch.float64).T
    return sum(factor.log_prob(column) for factor, column in zip(factors(outputs, choices), columns, strict=True))


def entropy(outputs, choices):
    return sum(factor.entropy() for factor in factors(outputs, choices))


def kl(old, new, choices):
    pairs = zip(factors(old, choices), factors(new, choices), strict=True)
    return sum(torch.distributions.kl_divergence(*pair) for pair in pairs).mean()


def gradients(objective, weights):
    found = torch.autograd.grad(objective, list(weights.values()), retain_graph=True, materialize_grads=True)
    return {name: gradient.numpy() for name, gradient in zip(weights, found, strict=True)}


def assert_close(ours, reference, tolerance=1e-4):
    """Equal to within `tolerance` of the reference's largest entry."""
    if isinstance(reference, dict):
        ours, reference = (np.hstack([side[name].ravel() for name in reference]) for side in (ours, reference))
    reference = reference.detach().numpy() if isinstance(reference, torch.Tensor) else np.asarray(reference)
    assert np.shape(ours) == reference.shape
    np.testing.assert_allclose(ours, reference, rtol=0, atol=tolerance * max(np.abs(reference).max(), 1e-3))
