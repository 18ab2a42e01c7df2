"""The rest of the family: each update against autograd on its paper's loss, and what makes each method itself."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from pgengine.algorithms.svpg import stein_direction
from pgengine.kernels.distributions import SAMPLE
from pgengine.kernels.estimators import project
from pgengine.kernels.random import new_stream, normals
from pgengine.off_policy_returns import retrace, v_trace
from pgengine.trainer import Trainer
from tests.engine import reference
from tests.engine.answers import GRIDWORLD
from tests.engine.probes import probe, quick_spec, team, trained
from tests.engine.reference import assert_close, gradients, leaves, network
from tests.engine.test_textbook_updates import next_steps, softmax
from tests.engine.updates import PLAIN, action_spaces, change, collected, standardised

BOX, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)


def shake(weights, size=0.2):
    rng = np.random.default_rng(1)
    weights.load_state_dict({name: a + rng.normal(0, size, a.shape) for name, a in weights.state_dict().items()})


def replayed(learner, rollout):
    """With targets that differ from the learned networks."""
    learner.replay.add(rollout)
    for weights in (learner.targets, getattr(learner, "target_actor", learner.targets)):
        shake(weights)
    batch = learner.draw(0)
    return batch, *(torch.tensor(part).double() for part in batch)


def flat(named):
    return np.hstack([part.ravel() for part in named.values()])


@pytest.mark.parametrize("algorithm", ["dpg", "ddpg", "td3"])
def test_dpg_ddpg_td3(where, algorithm):
    learner, rollout = collected(
        algorithm, BOX, train_freq=30, batch_size=20, policy_delay=1 + (algorithm == "td3"), **where
    )
    hp, (batch, inputs, next_inputs, outcomes) = learner.hp, replayed(learner, rollout)
    w, q, mu_target, q_target = (
        leaves(each.state_dict()) for each in (learner.actor, learner.critics, learner.target_actor, learner.targets)
    )
    names, noise = ["first_critic", "second_critic"][: 2 if algorithm == "td3" else 1], np.zeros((20, 2), np.float32)
    if algorithm == "td3":
        normals(learner.stream.copy(), 1.0, np.inf, noise)
    actions = network(mu_target, "actor", next_inputs[:, :3], "relu")[:, :2].tanh() + torch.tensor(0.2 * noise).clamp(
        -0.5, 0.5
    )
    x = torch.hstack([next_inputs[:, :3], actions.clamp(-1, 1)])
    y = 2 * outcomes[:, 0] + outcomes[:, 1] * torch.stack(
        [network(q_target, name, x, "relu")[:, 0] for name in names]
    ).amin(0)
    loss = sum(((network(q, name, inputs, "relu")[:, 0] - y.detach()) ** 2).mean() for name in names)

    if algorithm == "td3":  # its first update leaves the actor and the targets alone
        learner.improve(batch._replace(next_inputs=batch.next_inputs.copy()), 2.0, 1.0, False)
        assert not flat(change(learner.actor, w) | change(learner.targets, q_target)).any()
        assert_close(change(learner.critics, q), gradients(-loss, q))
    learner.improve(batch, 2.0, 1.0, False)
    if algorithm != "td3":
        assert_close(change(learner.critics, q), gradients(-loss, q))
    x = torch.hstack([inputs[:, :3], network(w, "actor", inputs[:, :3], "relu")[:, :2].tanh()])
    value = network(leaves(learner.critics.state_dict()), "first_critic", x, "relu").mean()
    assert_close(change(learner.actor, w), gradients(value, w))
    assert_close(flat(change(learner.target_actor, mu_target)), hp.tau * flat(change(learner.actor, mu_target)))


def projected(probabilities, atoms, rewards, discounts):
    """Equation 7 of Bellemare et al."""
    moved = (rewards[:, None] + discounts[:, None] * atoms).clamp(atoms[0], atoms[-1])
    shares = (1 - (moved[:, None, :] - atoms[None, :, None]).abs() / (atoms[1] - atoms[0])).clamp(0, 1)
    return (shares * probabilities[:, None, :]).sum(2)


@given(seed=st.integers(0, 999), n_atoms=st.integers(2, 9), discount=st.sampled_from([0.0, 0.5, 1.0]))
def test_the_categorical_projection(seed, n_atoms, discount):
    rng = np.random.default_rng(seed)
    p, atoms = rng.dirichlet(np.ones(n_atoms), 4).astype(np.float32), np.linspace(-2, 2, n_atoms, dtype=np.float32)
    outcomes, ours = np.column_stack([[0, 2, -9, rng.normal()], np.full(4, discount)]), np.zeros_like(p)
    project(p, atoms, outcomes, 1.0, ours)
    assert_close(ours, projected(*map(torch.tensor, (p, atoms, *outcomes.T))))


def test_d4pg(where):
    d4pg, rollout = collected("d4pg", BOX, n_envs=1, train_freq=30, batch_size=20, n_atoms=7, **where)
    batch, inputs, next_inputs, outcomes = replayed(d4pg, rollout)
    d4pg.importance = np.linspace(0.1, 1, 20, dtype=np.float32)
    w, q, mu_target, q_target = (
        leaves(each.state_dict()) for each in (d4pg.actor, d4pg.critics, d4pg.target_actor, d4pg.targets)
    )

    def at_own_actions(actor, critic, rows):
        x = torch.hstack([rows[:, :3], network(actor, "actor", rows[:, :3], "relu")[:, :2].tanh()])
        return network(critic, "critic", x, "relu").softmax(1)

    atoms = torch.linspace(-4, 4, 7).double()
    target = projected(
        at_own_actions(mu_target, q_target, next_inputs), atoms, 0.5 * outcomes[:, 0], outcomes[:, 1]
    ).detach()
    likelihood = (
        torch.tensor(d4pg.importance) * (target * network(q, "critic", inputs, "relu").log_softmax(1)).sum(1)
    ).mean()
    d4pg.improve(batch, 0.5, 1.0, False)
    assert_close(change(d4pg.critics, q), gradients(likelihood, q))
    assert_close(
        change(d4pg.actor, w),
        gradients((at_own_actions(w, leaves(d4pg.critics.state_dict()), inputs) @ atoms).mean(), w),
    )


def test_n_step_returns_stop_at_an_episodes_end_and_at_the_newest_step():
    settings = {"n_envs": 2, "train_freq": 23, "n_steps": 3, "buffer_size": 31, "norm_obs": False, "gamma": 0.9}
    trainer = Trainer(quick_spec({"id": "CartPole-v1", "max_episode_steps": 12}, "sac", **settings))
    replay, r = trainer.algorithm.replay, trainer.collector.collect(SAMPLE)
    replay.add(r)
    batch = replay.take(np.arange(15, 46) % 31)
    assert (r.terminated | r.truncated)[15:].any()
    for row, first in enumerate(range(15, 46)):
        steps = [first]
        while len(steps) < 3 and steps[-1] + 2 < 46 and not (r.terminated | r.truncated)[steps[-1]]:
            steps.append(steps[-1] + 2)
        expected = 0.9 ** np.arange(len(steps)) @ r.rewards[steps], 0.9 ** len(steps) * ~r.terminated[steps[-1]]
        assert batch.outcomes[row, :2] == pytest.approx(expected)
        assert (batch.inputs[row, :4], batch.next_inputs[row, :4]) == (
            pytest.approx(r.observations[first]),
            pytest.approx(r.next_observations[steps[-1]]),
        )


def test_prioritised_replay_draws_by_priority_and_its_weights_undo_that():
    d4pg, rollout = collected("d4pg", BOX, n_envs=1, train_freq=5, buffer_size=6, priority_alpha=0.5)
    d4pg.replay.add(rollout)
    priorities, stream = d4pg.priorities, new_stream(0)
    priorities.draw(1, 1.0, stream)
    priorities.update(np.arange(5), np.float32([1, -4, 9, 16, 100]))
    places, weights = priorities.draw(20_000, 1.0, stream)
    assert np.bincount(places) / 20_000 == pytest.approx(np.array([1, 2, 3, 4, 10]) / 20, abs=0.001)
    assert np.bincount(places, weights) == pytest.approx([1000] * 5, rel=0.01)


def test_discrete_sac_with_a_fixed_temperature(where):
    sac, rollout = collected("sac", CHOICE, train_freq=30, batch_size=20, ent_coef=0.3, **where)
    batch, inputs, next_inputs, outcomes = replayed(sac, rollout)
    w, q, target = (leaves(each.state_dict()) for each in (sac.actor, sac.critics, sac.targets))

    def both(weights, rows):
        return [network(weights, name, rows[:, :3], "relu") for name in ("first_critic", "second_critic")]

    def soft_value(critics, rows):
        log_pi = network(w, "actor", rows[:, :3], "relu").log_softmax(1)
        return (log_pi.exp() * (torch.minimum(*both(critics, rows)) - 0.3 * log_pi)).sum(1)

    y = (outcomes[:, 0] + outcomes[:, 1] * soft_value(target, next_inputs)).detach()
    loss = sum(((values[range(20), inputs[:, 3].long()] - y) ** 2).mean() for values in both(q, inputs)) / 2
    assert sac.improve(batch, 1.0, 1.0, True)["ent_coef"] == 0.3
    assert_close(change(sac.critics, q), gradients(-loss, q))
    assert_close(change(sac.actor, w), gradients(soft_value(leaves(sac.critics.state_dict()), inputs).mean(), w))


@pytest.mark.parametrize("centralized", [True, False])
def test_maddpg(where, centralized):
    trainer = Trainer(
        quick_spec(
            team(),
            "maddpg",
            train_freq=30,
            batch_size=20,
            centralized_critic=centralized,
            **PLAIN,
            **where,
        )
    )
    learner = trainer.algorithm
    batch, inputs, next_inputs, _ = replayed(learner, trainer.collector.collect(SAMPLE))
    w, q, mu_target, q_target = (
        leaves(each.state_dict()) for each in (learner.actor, learner.critics, learner.target_actor, learner.targets)
    )
    # The first agent sees one number and sets one; the second sees two and sets two.
    sees, acts, rewards, gone = (
        [slice(0, 1), slice(1, 3)],
        [slice(7, 8), slice(8, 10)],
        next_inputs[:, 3:5],
        next_inputs[:, 5:7],
    )

    def mu(weights, n, rows):
        return network(weights, f"actor.{n}", rows[:, sees[n]], "relu")[:, : n + 1].tanh()

    def value(weights, n, rows, actions):
        x = [rows[:, :3], actions[1 - n], actions[n]] if centralized else [rows[:, sees[n]], actions[n]]
        return network(weights, f"critic_{n}", torch.hstack(x), "relu")[:, 0]

    taken, following = [inputs[:, part] for part in acts], [mu(mu_target, n, next_inputs) for n in (0, 1)]
    targets = [
        rewards[:, n] + 0.9 * (1 - gone[:, n]) * value(q_target, n, next_inputs, following).detach() for n in (0, 1)
    ]
    assert gone.any()
    assert (rewards[:, 0] != rewards[:, 1]).all()
    learner.improve(batch, 1.0, 1.0, False)
    assert_close(
        change(learner.critics, q),
        gradients(-sum(((value(q, n, inputs, taken) - targets[n]) ** 2).mean() for n in (0, 1)), q),
    )
    new = leaves(learner.critics.state_dict())
    objective = value(new, 0, inputs, [mu(w, 0, inputs), taken[1]]) + value(
        new, 1, inputs, [taken[0], mu(w, 1, inputs)]
    )
    assert_close(change(learner.actor, w), gradients(objective.mean(), w))


def test_only_a_centralised_critic_can_explain_a_reward_that_depends_on_the_other_agent():
    def last_loss(centralized):
        trainer = Trainer(quick_spec(team(), "maddpg", 2000, gamma=0, action_noise=1, centralized_critic=centralized))
        points = trainer.advance(1000).points
        return np.mean([point.value for point in points if point.name == "train/critic_loss"][-10:])

    assert last_loss(True) < last_loss(False) / 5


def trajectory(seed, steps, n_envs):
    rng = np.random.default_rng(seed)
    terminated, truncated = rng.random((2, steps, n_envs)) < 0.15
    return (
        *rng.standard_normal((3, steps, n_envs), np.float32),
        *rng.random((2, steps, n_envs), np.float32),
        np.float32(0.9) * ~terminated,
        terminated | truncated,
    )


def rest_of_episode(ended, t):
    return range(t, t + 1 + min([*np.flatnonzero(ended[t:]), len(ended) - 1 - t]))


@given(seed=st.integers(0, 999), steps=st.integers(1, 9), n_envs=st.integers(1, 3))
def test_v_trace_and_retrace_are_their_definitions(seed, steps, n_envs):
    r, v, next_v, rho, c, discounts, ended = trajectory(seed, steps, n_envs)
    deltas, (targets, advantages, retraced) = r + discounts * next_v - v, np.zeros((3, steps, n_envs))
    for t, n in reversed(list(np.ndindex(steps, n_envs))):
        later = rest_of_episode(ended[:, n], t)
        targets[t, n] = v[t, n] + sum(0.9 ** (k - t) * c[t:k, n].prod() * rho[k, n] * deltas[k, n] for k in later)
        following = targets[t + 1, n] - v[t + 1, n] if len(later) > 1 else 0
        advantages[t, n] = rho[t, n] * (r[t, n] + discounts[t, n] * (next_v[t, n] + following) - v[t, n])
        retraced[t, n] = v[t, n] + sum(0.9 ** (k - t) * c[t + 1 : k + 1, n].prod() * deltas[k, n] for k in later)
    shared = [a.ravel() for a in (r, v, next_v, discounts, ended)]
    assert_close(v_trace(*shared, rho.ravel(), c.ravel(), n_envs), [targets.ravel(), advantages.ravel()])
    assert_close(retrace(*shared, c.ravel(), n_envs), retraced.ravel())


def pooled(algorithm, actions, **settings):
    environment = probe(
        lambda seen, action: float(seen[0] * np.sum(action)),
        actions,
        observe=lambda rng: rng.random(1, np.float32),
        length=5,
    )
    trainer = Trainer(
        quick_spec(
            environment,
            algorithm,
            10**6,
            **PLAIN | {"n_actors": 3, "norm_reward": False, "learning_rate": 0.3} | settings,
        )
    )
    history = []
    for _ in range(5):
        history.append(trainer.algorithm.weights.state_dict())
        trainer.advance(0)
    return trainer, history


@action_spaces
@pytest.mark.parametrize("algorithm", ["a3c", "impala"])
def test_a3c_and_impala(where, actions, algorithm):
    """Both collect with weights from two updates ago. A3C also takes its gradient there; IMPALA reweighs."""
    trainer, history = pooled(algorithm, actions, **where)
    learner, now, stale = trainer.algorithm, leaves(trainer.algorithm.weights.state_dict()), leaves(history[-2])
    r, choices = learner.collect(trainer.collector), learner.distribution.choices.tolist()
    assert_close(r.log_probs, reference.log_prob(network(stale, "actor", r.features, "tanh"), choices, r.actions))
    w = stale if algorithm == "a3c" else now
    log_probs, values = (
        reference.log_prob(network(w, "actor", r.features, "tanh"), choices, r.actions),
        network(w, "critic", r.features, "tanh")[:, 0],
    )
    ratios = (log_probs - torch.tensor(r.log_probs)).exp().clamp(max=1).detach().float().numpy()
    assert (ratios.min() < 0.99) == (algorithm == "impala")
    next_values = torch.cat(
        [values[2:], network(w, "critic", learner.policy.encoder.encode(r.following), "tanh")[:, 0]]
    )
    arrays = [np.float32(a) for a in (r.rewards, values.detach(), next_values.detach(), 0.9 * ~r.terminated)]
    targets, advantages = map(torch.tensor, v_trace(*arrays, r.terminated, ratios, ratios, 2))
    learner.update(r, 0, False)
    assert_close(
        change(learner.weights, now),
        gradients(0.3 * (advantages * log_probs - 0.5 * (targets - values) ** 2).mean(), w),
    )


@pytest.mark.parametrize("trust_region", [None, 0.05])
def test_acer(where, trust_region):
    acer, r = collected(
        "acer",
        CHOICE,
        truncation=1.1,
        trust_region=trust_region,
        ent_coef=0.1,
        replay_ratio=0,
        learning_rate=0,
        **where,
    )
    acer.update(r, 0, False)
    shake(acer.weights, 0.5)
    batch, w, average = (
        acer.replay.take(np.arange(len(r.rewards))),
        leaves(acer.weights.state_dict()),
        leaves(acer.average.state_dict()),
    )
    x, next_x, mu, taken = (
        batch.inputs[:, :3],
        batch.next_inputs[:, :3],
        torch.tensor(batch.inputs[:, 4:]),
        (range(len(r.rewards)), r.actions[:, 0].astype(int)),
    )
    pi, q = network(w, "actor", x, "tanh").softmax(1), network(w, "critic", x, "tanh")
    next_v = (network(w, "actor", next_x, "tanh").softmax(1) * network(w, "critic", next_x, "tanh")).sum(1)
    f, fixed_q = pi.detach().requires_grad_(), q.detach()
    rho, v = (pi / mu).detach(), (pi * q).sum(1).detach()
    assert (rho > 1.1).any()
    arrays = [np.float32(a) for a in (r.rewards, fixed_q[taken], next_v.detach(), 0.9 * ~r.terminated)]
    target = torch.tensor(retrace(*arrays, r.terminated | r.truncated, np.float32(rho[taken].clamp(max=1)), 2))
    gain = rho[taken].clamp(max=1.1) * f[taken].log() * (target - v)
    correction = (pi.detach() * (1 - 1.1 / rho).clamp(min=0) * f.log() * (fixed_q - v[:, None])).sum(1)
    (g,) = torch.autograd.grad((gain + correction - 0.1 * (f * f.log()).sum(1)).sum(), f)
    if trust_region:
        (k,) = torch.autograd.grad(-(network(average, "actor", x, "tanh").softmax(1).detach() * f.log()).sum(), f)
        excess = ((k * g).sum(1, keepdim=True) - trust_region).clamp(min=0)
        assert 0 < (excess > 0).sum() < len(g)
        g = g - excess / (k * k).sum(1, keepdim=True) * k
    acer.improve(batch, 1.0, 0.1, 1.0)
    assert_close(change(acer.weights, w), gradients(((g * pi).sum(1) - 0.5 * (target - q[taken]) ** 2).mean(), w))
    assert_close(
        flat(change(acer.average, average)),
        0.01 * flat({name: acer.weights.state_dict()[name] - a.detach().numpy() for name, a in average.items()}),
        1e-3,
    )


@action_spaces
def test_acktr_steps_along_the_exact_fishers_natural_gradient_where_k_fac_is_exact(actions):
    """With one observation, a layer's inputs do not vary with its scores, so its block is a Kronecker product."""
    environment = probe(lambda _, action: float(np.sum(action)), actions)
    settings = {
        "net_arch": [3],
        "n_envs": 1,
        "n_steps": 40_000,
        "norm_obs": False,
        "ortho_init": False,
        "damping": 0.05,
        "target_kl": 1e-3,
    }
    trainer = Trainer(quick_spec(environment, "acktr", **settings, learning_rate=1e3, normalize_advantage=False))
    acktr = trainer.algorithm
    batch, w, choices = (
        acktr.estimate(trainer.collector.collect(SAMPLE)),
        leaves(acktr.weights.state_dict()),
        acktr.distribution.choices.tolist(),
    )
    log_probs = reference.log_prob(network(w, "actor", batch.features, "tanh"), choices, batch.actions)
    gradient, blocks, natural = gradients((torch.tensor(batch.advantages) * log_probs).mean(), w), [], []
    old = network(w, "actor", [[1.0]], "tanh").detach()
    for names in (
        ["actor.0.weight", "actor.0.bias"],
        ["actor.1.weight", "actor.1.bias"],
        ["actor.constants"] * (not choices),
    ):

        def kl(theta, names=names):
            parts = theta.split([w[name].numel() for name in names])
            moved = {name: part.view(w[name].shape) for name, part in zip(names, parts, strict=True)}
            return reference.kl(old, network(w | moved, "actor", [[1.0]], "tanh"), choices)

        if names:
            fisher = (
                torch.autograd.functional.hessian(kl, torch.cat([w[name].ravel() for name in names])).detach().numpy()
            )
            blocks += names
            natural.append(
                np.linalg.solve(fisher + 0.05 * np.eye(len(fisher)), flat({name: gradient[name] for name in names}))
            )
    natural, plain = np.hstack(natural), flat({name: gradient[name] for name in blocks})
    acktr.improve(batch, 0, 1e3, False)
    step = flat({name: change(acktr.weights, w)[name] for name in blocks})
    assert_close(step, natural * (2e-3 / (natural @ plain)) ** 0.5, 0.03)
    assert step @ plain / np.linalg.norm(step) / np.linalg.norm(plain) < 0.99  # and that is not the plain gradient


@action_spaces
def test_ppg(where, actions):
    ppg, rollout = collected("ppg", actions, beta_clone=0.7, **where)
    batch, choices, column = ppg.estimate(rollout), ppg.distribution.choices.tolist(), ppg.value_column
    shake(ppg.auxiliary)
    w, old, returns = leaves(ppg.auxiliary.state_dict()), ppg.actor.predict(batch.features), torch.tensor(batch.returns)
    outputs, values = network(w, "actor", batch.features, "tanh"), network(w, "critic", batch.features, "tanh")[:, 0]
    kl = reference.kl(
        torch.tensor(old).double(), torch.hstack([outputs[:, :column], outputs[:, column + 1 :]]), choices
    )
    loss = ((outputs[:, column] - returns) ** 2).mean() / 2 + 0.7 * kl + ((values - returns) ** 2).mean() / 2
    ppg._auxiliary_gradient(np.column_stack([batch.returns, batch.features]), old)
    assert_close(ppg.auxiliary.named(ppg.auxiliary.gradient), gradients(-loss, w))


def test_ppgs_auxiliary_phase_teaches_the_actor_values_and_the_kl_holds_its_policy():
    def phase(beta):
        ppg, rollout = collected("ppg", CHOICE, beta_clone=beta, optimizer="adam", n_aux_epochs=300, ortho_init=False)
        x = rollout.features
        old, returns = ppg.actor.predict(x), np.tanh(3 * x[:, 0] * x[:, 1])
        ppg._auxiliary_phase(np.column_stack([returns, x]), 0.02)
        return ppg.distribution.kl(old, ppg.actor.predict(x))[0], np.var(
            ppg.auxiliary.actor.predict(x)[:, 3] - returns
        ) / returns.var()

    (held, unexplained), (free, _) = phase(10), phase(0)
    assert unexplained < 0.2
    assert held < free / 10


@action_spaces
def test_svpg(where, actions):
    svpg, _ = collected("svpg", actions, n_particles=3, temperature=2.0, **where)
    trainer = Trainer(
        quick_spec(svpg.task.environment, "svpg", **PLAIN, n_particles=3, temperature=2.0, n_steps=5, **where)
    )
    svpg, slopes = trainer.algorithm, []
    w, choices = leaves(svpg.particles.state_dict()), svpg.distribution.choices.tolist()
    thetas = [
        torch.cat([leaf.ravel() for name, leaf in w.items() if name.startswith(f"particle_{n}")])
        .detach()
        .requires_grad_()
        for n in range(3)
    ]
    for n in range(3):
        batch = svpg.estimate(svpg.collect(trainer.collector))
        log_probs = reference.log_prob(network(w, f"particle_{n}", batch.features, "tanh"), choices, batch.actions)
        found = gradients((standardised(batch.advantages) * log_probs).sum() / svpg.hp.n_envs, w)
        slopes.append(
            torch.tensor(flat({name: part for name, part in found.items() if name.startswith(f"particle_{n}")}))
        )
        svpg.improve(batch, 0, 1.0, False)
    h = np.median([((thetas[i] - thetas[i - 1]) ** 2).sum().item() for i in range(3)]) / np.log(4)

    def pull(j, i):
        k = (-((thetas[j] - thetas[i].detach()) ** 2).sum() / h).exp()
        return k * slopes[j] / 2 + torch.autograd.grad(k, thetas[j])[0]

    assert_close(flat(change(svpg.particles, w)), torch.cat([sum(pull(j, i) for j in range(3)) / 3 for i in range(3)]))


def test_the_repulsive_term_spreads_the_particles_over_the_target_instead_of_its_mode():
    particles = np.random.default_rng(0).normal(3, 0.01, (100, 1)).astype(np.float32)
    for _ in range(3000):  # J = −θ²/2 at temperature 4 is a Gaussian with standard deviation 2
        particles += 0.3 * stein_direction(particles, -particles, 4.0).clip(-1, 1)
    assert (particles.mean(), particles.std()) == pytest.approx((0, 2), abs=0.1)


def test_off_pac(where):
    settings = {"net_arch": "tabular", "norm_reward": False, "gamma": 0.9, "gae_lambda": 0.6, "learning_rate": 0.001}
    settings |= {"critic_learning_rate": 0.02, "correction_learning_rate": 0.05, "optimizer": "sgd"}
    trainer = Trainer(quick_spec({"id": GRIDWORLD, "max_episode_steps": 4}, "off_pac", **settings, **where))
    (u, e_u), (v, w, e_v) = np.zeros((2, 4, 3)), np.zeros((3, 4))
    for o, a, r, following, terminated, truncated in next_steps(trainer) + next_steps(trainer):
        x, next_x, gamma = np.eye(4)[o], np.eye(4)[following], 0.9 * (not terminated)
        delta, rho = r + gamma * v @ next_x - v @ x, softmax(u[o])[a] * 3
        e_v, e_u = rho * (x + 0.9 * 0.6 * e_v), rho * (np.outer(x, np.eye(3)[a] - softmax(u[o])) + 0.9 * 0.6 * e_u)
        v, w = v + 0.02 * (delta * e_v - gamma * 0.4 * (w @ e_v) * next_x), w + 0.05 * (delta * e_v - (w @ x) * x)
        u = u + 0.001 * delta * e_u
        e_v, e_u = (0 * e_v, 0 * e_u) if terminated or truncated else (e_v, e_u)
    assert_close(trainer.algorithm.weights.state_dict()["actor.0.weight"].T, u)
    assert_close(trainer.algorithm.critic_weights.state_dict()["critic.0.weight"][0], v)


def test_off_pacs_defaults_are_stable_on_many_inputs():
    environment = probe(
        lambda *_: 1.0, CHOICE, spaces.Box(-1, 1, (100,)), lambda rng: rng.uniform(-1, 1, 100), length=5
    )
    points = Trainer(quick_spec(environment, "off_pac", 1500)).advance(1000).points
    assert max(point.value for point in points if point.name == "train/value_loss") < 5


def test_d4pg_keeps_a_rare_large_reward_inside_its_atoms():
    steps = iter(range(1, 10**6))
    trainer = trained(probe(lambda *_: 5.0 * (next(steps) % 100 == 0), length=100), "d4pg", 200, n_envs=1)
    assert (
        1 < 5 * trainer.algorithm.reward_scaler.observe(trainer.collector.collect(SAMPLE)) <= trainer.algorithm.hp.v_max
    )


def test_off_pac_learns_the_best_action_without_ever_preferring_it():
    trainer = trained(probe(lambda _, action: float(action == 2), CHOICE), "off_pac", 3000)
    assert trainer.snapshot().act([1]) == 2
    assert np.bincount(trainer.collector.rollout.actions[:, 0].astype(int)).max() < 20
