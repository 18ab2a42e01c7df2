"""Each algorithm's update is held to autograd on its paper's loss, wherever its networks run."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Normal, TanhTransform

from pgengine.kernels.distributions import reparameterise
from tests.engine import reference
from tests.engine.reference import assert_close, gradients, leaves, network
from tests.engine.updates import action_spaces, change, collected, standardised

# With plain SGD at rate 1, the change in the weights is the gradient.


@action_spaces
def test_a2c(where, actions):
    a2c, rollout = collected("a2c", actions, ortho_init=False, ent_coef=0.1, vf_coef=0.7, **where)
    batch, w, choices = a2c.estimate(rollout), leaves(a2c.weights.state_dict()), a2c.distribution.choices.tolist()
    outputs, values = network(w, "actor", batch.features, "tanh"), network(w, "critic", batch.features, "tanh")[:, 0]
    objective = (
        torch.tensor(batch.advantages) * reference.log_prob(outputs, choices, batch.actions)
        + 0.1 * reference.entropy(outputs, choices)
        - 0.7 * (torch.tensor(batch.returns) - values) ** 2
    )
    a2c.improve(batch, 0, 1.0, False)
    assert_close(change(a2c.weights, w), gradients(objective.mean(), w))


@action_spaces
@pytest.mark.parametrize("clip_vf", [None, 0.3])
def test_ppo(where, actions, clip_vf):
    ppo, rollout = collected("ppo", actions, n_epochs=1, batch_size=64, ent_coef=0.1, clip_range_vf=clip_vf, **where)
    batch, rng, choices = ppo.estimate(rollout), np.random.default_rng(0), ppo.distribution.choices.tolist()
    # Move away from the old policy, as earlier minibatches would have, so that the clip comes into play.
    ppo.weights.load_state_dict(
        {name: a + rng.normal(0, 0.15, a.shape) for name, a in ppo.weights.state_dict().items()}
    )
    w, advantages = leaves(ppo.weights.state_dict()), standardised(batch.advantages)
    outputs, values = network(w, "actor", batch.features, "tanh"), network(w, "critic", batch.features, "tanh")[:, 0]
    ratio = (reference.log_prob(outputs, choices, batch.actions) - torch.tensor(batch.log_probs)).exp()
    surrogate = torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
    assert 0.05 < (surrogate < ratio * advantages).double().mean() < 0.95
    if clip_vf:
        values = torch.tensor(batch.values) + (values - torch.tensor(batch.values)).clamp(-clip_vf, clip_vf)
    value_loss = ((torch.tensor(batch.returns) - values) ** 2).mean()
    objective = surrogate.mean() + 0.1 * reference.entropy(outputs, choices).mean() - 0.5 * value_loss

    metrics = ppo.improve(batch, 0, 1.0, True)
    assert_close(change(ppo.weights, w), gradients(objective, w))
    assert metrics["policy_gradient_loss"] == pytest.approx(-surrogate.mean().item(), abs=1e-5)
    assert metrics["value_loss"] == pytest.approx(value_loss.item(), rel=1e-4)


def test_ppo_stops_an_update_at_the_target_kl():
    ppo, rollout = collected("ppo", spaces.Discrete(3), n_epochs=50, target_kl=0.001, learning_rate=0.1)
    assert 1 <= ppo.update(rollout, 0, True)["n_updates"] < 50


@action_spaces
def test_trpo(where, actions):
    trpo, rollout = collected(
        "trpo", actions, n_critic_updates=1, batch_size=64, cg_max_steps=200, target_kl=1e-3, **where
    )
    batch, choices = trpo.estimate(rollout), trpo.distribution.choices.tolist()
    w, v = leaves(trpo.weights.state_dict()), leaves(trpo.critic_weights.state_dict())
    theta = torch.cat([leaf.detach().ravel() for leaf in w.values()]).requires_grad_()

    def outputs(flat):
        parts = zip(w.items(), flat.split([leaf.numel() for leaf in w.values()]), strict=True)
        return network({name: part.view(leaf.shape) for (name, leaf), part in parts}, "actor", batch.features, "tanh")

    ratio = (reference.log_prob(outputs(theta), choices, batch.actions) - torch.tensor(batch.log_probs)).exp()
    (gradient,) = torch.autograd.grad((ratio * standardised(batch.advantages)).mean(), theta)
    old = outputs(theta).detach()
    fisher = torch.autograd.functional.hessian(lambda flat: reference.kl(old, outputs(flat), choices), theta)
    natural = torch.linalg.solve(fisher + 0.1 * torch.eye(len(theta)), gradient)
    step = natural * (2 * 1e-3 / (natural @ gradient)).sqrt()
    value_loss = ((torch.tensor(batch.returns) - network(v, "critic", batch.features, "tanh")[:, 0]) ** 2).mean()

    metrics = trpo.improve(batch, 0, 1.0, True)
    assert_close(np.hstack([part.ravel() for part in change(trpo.weights, w).values()]), step, 1e-3)
    assert_close(change(trpo.critic_weights, v), gradients(-value_loss, v))
    assert metrics["kl_divergence_loss"] == pytest.approx(
        reference.kl(old, outputs(theta + step), choices).item(), rel=0.01
    )
    assert metrics["kl_divergence_loss"] <= 1e-3


def test_trpo_leaves_the_policy_alone_when_every_step_is_rejected(where):
    overshoot = {"target_kl": 1e9, "line_search_max_iter": 3, "normalize_advantage": False}
    trpo, rollout = collected("trpo", spaces.Box(-1, 1, (2,)), **overshoot, **where)
    before = trpo.weights.state_dict()
    with np.errstate(all="ignore"):
        assert trpo.update(rollout, 0, True)["is_line_search_success"] == 0
    np.testing.assert_equal(trpo.weights.state_dict(), before)


@pytest.mark.parametrize(("width", "size"), [(2, 20), (6, 6), (1, 1)])  # equal sizes would hide a broadcast
def test_sac(where, width, size):
    settings = {"train_freq": 30, "ent_coef_init": 0.4, "tau": 0.25, "learning_rate": 0.5}
    sac, rollout = collected("sac", spaces.Box(-1, 1, (width,)), **settings, **where)
    sac.replay.add(rollout)
    sac.targets.load_state_dict({name: 1.5 * array for name, array in sac.critics.state_dict().items()})
    batch = sac.replay.sample(size, sac.stream)
    inputs, next_inputs = torch.tensor(batch.inputs).double(), torch.tensor(batch.next_inputs[:, :3]).double()
    w, q, target = (leaves(weights.state_dict()) for weights in (sac.actor, sac.critics, sac.targets))
    stream = sac.stream.copy()

    def draw(features):
        noise, spare = np.empty((2, size, width), np.float32)  # at σ = 1, σ·ε is the noise that the update will get
        reparameterise(np.zeros((size, 2 * width), np.float32), stream, spare, np.empty(size, np.float32), noise)
        mean, log_std = network(w, "actor", features, "relu").chunk(2, dim=1)
        u = mean + log_std.exp() * torch.tensor(noise)
        log_prob = Normal(mean, log_std.exp()).log_prob(u) - TanhTransform().log_abs_det_jacobian(u, u.tanh())
        return torch.hstack([features, u.tanh()]), log_prob.sum(dim=1)

    def both(weights, x):
        return [network(weights, name, x, "relu")[:, 0] for name in ("first_critic", "second_critic")]

    assert set(batch.outcomes[:, 1]) <= {0, 0.9}
    x, log_prob = draw(next_inputs)
    soft_value = torch.minimum(*both(target, x)) - 0.4 * log_prob
    y = (2 * torch.tensor(batch.outcomes[:, 0]) + torch.tensor(batch.outcomes[:, 1]) * soft_value).detach()
    critic_loss = sum(((value - y) ** 2).mean() for value in both(q, inputs)) / 2

    metrics = sac.improve(batch, 2.0, 1.0, True)
    assert_close(change(sac.critics, q), gradients(-critic_loss, q))
    x, log_prob = draw(inputs[:, :3])
    actor_loss = (0.4 * log_prob - torch.minimum(*both(leaves(sac.critics.state_dict()), x))).mean()
    assert_close(change(sac.actor, w), gradients(-actor_loss, w))
    assert_close(change(sac.targets, target), {name: 0.25 * d for name, d in change(sac.critics, target).items()})
    assert sac.temperature[1, 0] == pytest.approx(log_prob.mean().item() - width, rel=1e-4)
    assert sac.temperature[0, 0] == pytest.approx(np.log(0.4) + np.sign(sac.temperature[1, 0]), rel=1e-4)
    assert metrics["actor_loss"] == pytest.approx(actor_loss.item(), rel=1e-3)
    assert metrics["critic_loss"] == pytest.approx(critic_loss.item(), rel=1e-3)
