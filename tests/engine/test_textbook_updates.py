"""The textbook methods, replayed by hand: each update against the formula, in NumPy or through autograd."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

import pgengine
from pgengine.analysis import exact
from pgengine.trainer import Trainer
from tests.engine import reference
from tests.engine.answers import CORRIDOR, GRIDWORLD, LQR, mdp_of
from tests.engine.probes import probe, quick_spec
from tests.engine.reference import assert_close, gradients, leaves, network
from tests.engine.updates import action_spaces, change, collected, standardised

ETA, ETA_V, GAMMA = 0.01, 0.1, 0.9
TEXTBOOK = {
    "update": "step",
    "objective": "start_value",
    "gamma": GAMMA,
    "optimizer": "sgd",
    "learning_rate": ETA,
    "max_grad_norm": None,
    "net_arch": "tabular",
    "normalize_advantage": False,
    "norm_reward": False,
}


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def tables_after_each_update(optimizer):
    seen, step = [], optimizer.step

    def recording(rate):
        step(rate)
        (table,) = optimizer.weights.state_dict().values()
        seen.append(table.T.copy())

    optimizer.step = recording
    return seen


def next_steps(trainer):
    """Learns from the next rollout, and gives its steps as (o, a, r, o', terminated, truncated)."""
    r = trainer.algorithm.collect(trainer.collector)
    trainer.algorithm.update(r, 0, False)
    columns = (r.observations[:, 0].astype(int), r.actions[:, 0].astype(int), r.rewards.copy())
    return list(zip(*columns, r.next_observations[:, 0].astype(int), r.terminated, r.truncated, strict=True))


@pytest.mark.parametrize("algorithm", ["reinforce", "reinforce_baseline"])
def test_reinforce_updates_after_each_step_of_the_finished_episode(algorithm, where):
    with_baseline = algorithm == "reinforce_baseline"
    extra = {"critic_learning_rate": ETA_V} if with_baseline else {"baseline": "none"}
    trainer = Trainer(quick_spec(GRIDWORLD, algorithm, **TEXTBOOK, **extra, **where))
    actors, critics = map(tables_after_each_update, (trainer.algorithm.optimizer, trainer.algorithm.critic_optimizer))
    theta, v, updates = np.zeros((4, 3)), np.zeros(4), 0
    for _ in range(10):
        episode = next_steps(trainer)
        assert [step[4] for step in episode] == [False] * (len(episode) - 1) + [True]
        for t, (o, a, *_) in enumerate(episode):
            delta = sum(GAMMA**k * step[2] for k, step in enumerate(episode[t:])) - v[o]
            theta[o] += ETA * GAMMA**t * delta * (np.eye(3)[a] - softmax(theta[o]))
            assert_close(actors[updates], theta)
            if with_baseline:
                v[o] += ETA_V * GAMMA**t * delta
                assert_close(critics[updates][:, 0], v)
            updates += 1
    assert len(actors) == updates > 20


@pytest.mark.parametrize(("target", "lam"), [("td0", 0), ("td_lambda", 0.7), ("monte_carlo", 1)])
@pytest.mark.parametrize("objective", ["start_value", "average_reward"])
@pytest.mark.parametrize("critic", ["v", "compatible"])
def test_online_actor_critic_follows_its_eligibility_traces(target, lam, objective, critic, where):
    settings = {"critic_target": target, "gae_lambda": 0.7, "critic_learning_rate": ETA_V, "reward_rate_step": 0.05}
    settings |= {"objective": objective, "critic": critic}
    trainer = Trainer(
        quick_spec({"id": GRIDWORLD, "max_episode_steps": 4}, "actor_critic", **TEXTBOOK | settings, **where)
    )
    (theta, w, z_theta), (v, z_v), rate, t = np.zeros((3, 4, 3)), np.zeros((2, 4)), 0.0, 0
    average = objective == "average_reward"
    gamma = 1 if average else GAMMA
    for _ in range(60):
        ((o, a, r, following, terminated, truncated),) = next_steps(trainer)
        if terminated and average:  # on into the next episode
            following, terminated, truncated = int(trainer.collector.envs.observations[0, 0]), False, False
        delta = r - rate + gamma * v[following] * (not terminated) - v[o]
        psi = np.outer(np.eye(4)[o], np.eye(3)[a] - softmax(theta[o]))
        z_v, z_theta = gamma * lam * z_v + np.eye(4)[o], gamma * lam * z_theta + gamma**t * psi
        v, rate = v + ETA_V * delta * z_v, rate + 0.05 * delta * average
        w = w + ETA_V * (delta * z_theta - gamma**t * psi * (psi * w).sum())
        theta = theta + ETA * (w if critic == "compatible" else delta * z_theta)
        z_v, z_theta, t = (0 * z_v, 0 * z_theta, 0) if terminated or truncated else (z_v, z_theta, t + 1)
        assert_close(trainer.algorithm.weights.state_dict()["actor.0.weight"].T, theta)
        assert_close(trainer.algorithm.critic_weights.state_dict()["critic.0.weight"][0], v)
    assert abs(theta).max() > 0.05


def test_online_q_actor_critic_weighs_by_q_and_learns_it_by_sarsa():
    settings = {"critic": "q", "q_baseline": False, "critic_target": "td0", "critic_learning_rate": ETA_V}
    trainer = Trainer(quick_spec(GRIDWORLD, "actor_critic", **TEXTBOOK | settings | {"objective": "discounted"}))
    theta, q = np.zeros((2, 4, 3))
    for _ in range(60):
        ((o, a, r, following, terminated, _),) = next_steps(trainer)
        theta[o] += ETA * q[o, a] * (np.eye(3)[a] - softmax(theta[o]))
        assert_close(trainer.algorithm.weights.state_dict()["actor.0.weight"].T, theta)
        new = trainer.algorithm.critic_weights.state_dict()["critic.0.weight"].T
        candidates = q[o, a] + ETA_V * (r + GAMMA * q[following] * (not terminated) - q[o, a])  # one for each a'
        q[o, a] = candidates[abs(candidates - new[o, a]).argmin()]
        assert_close(new, q)
    assert abs(theta).max() > 0.01


@pytest.mark.parametrize("target", ["monte_carlo", "td0", "td_lambda"])
@pytest.mark.parametrize("update", ["batch", "step"])
def test_a_q_critic_learns_the_policys_action_values(target, update):
    chain = {"transitions": np.eye(3)[[[0, 1], [0, 2], [2, 2]]].tolist(), "rewards": [[0, 1], [2, -1], [0, 0]]}
    environment = {"id": "pgengine/FiniteMDP-v0", "kwargs": chain | {"start": [1, 0, 0], "terminal": [2]}}
    rate = {"type": "linear", "start": 0.2 if update == "batch" and target != "monte_carlo" else 0.02, "end": 0}
    settings = {
        "critic": "q",
        "critic_target": target,
        "learning_rate": 0,
        "critic_learning_rate": rate,
        "update": update,
    }
    trainer = Trainer(quick_spec(environment, "actor_critic", 40_000, **TEXTBOOK | settings))
    while not trainer.done:
        trainer.advance()
    mdp = mdp_of(environment)
    solution = exact.solve(mdp, np.full((3, 2), 0.5), GAMMA, None)
    q = trainer.algorithm.critic_weights.state_dict()["critic.0.weight"].T
    assert q[:2] == pytest.approx(solution.gradient[:2] / solution.visits[:2, None], abs=0.2)


@action_spaces
def test_batched_reinforce_sums_each_steps_own_weight_over_all_action_dimensions(where, actions):
    reinforce, rollout = collected(
        "reinforce", actions, n_envs=3, normalize_advantage=False, norm_reward=False, **where
    )
    w, rewards = leaves(reinforce.weights.state_dict()), rollout.rewards.reshape(3, 5)
    returns = torch.tensor([[0.9 ** np.arange(5 - t) @ episode[t:] for t in range(5)] for episode in rewards])
    outputs = network(w, "actor", rollout.features, "tanh")
    log_probs = reference.log_prob(outputs, reinforce.distribution.choices.tolist(), rollout.actions).view(3, 5)
    reinforce.update(rollout, 0, False)
    assert_close(change(reinforce.weights, w), gradients((returns * log_probs).sum(dim=1).mean(), w))


@action_spaces
@pytest.mark.parametrize("critic", ["v", "q", "compatible"])
def test_batched_actor_critic(where, actions, critic):
    settings = {"critic": critic, "q_baseline": False, "critic_learning_rate": 1.0, "cg_damping": 1.0}
    learner, rollout = collected("actor_critic", actions, **settings, **where)
    batch, choices = learner.estimate(rollout), learner.distribution.choices.tolist()
    w, v = leaves(learner.weights.state_dict()), leaves(learner.critic_weights.state_dict())
    log_probs = reference.log_prob(network(w, "actor", batch.features, "tanh"), choices, batch.actions)
    inputs = np.hstack([batch.features, batch.actions]) if critic == "q" and not choices else batch.features
    column = batch.actions[:, 0].astype(int) if critic == "q" and choices else 0
    values = network(v, "critic", inputs, "tanh")[np.arange(len(inputs)), column]
    weights = standardised(values.detach().numpy() if critic == "q" else batch.advantages)
    expected = np.hstack([part.ravel() for part in gradients((weights * log_probs).mean(), w).values()])
    if critic == "compatible":  # the ridge regression of the advantages on the scores
        psi = np.array([np.hstack([part.ravel() for part in gradients(each, w).values()]) for each in log_probs])
        expected = np.linalg.solve(psi.T @ psi / len(psi) + np.eye(len(expected)), expected)

    learner.improve(batch, 0, 1.0, False)
    assert_close(np.hstack([part.ravel() for part in change(learner.weights, w).values()]), expected, 1e-3)
    assert_close(
        change(learner.critic_weights, v), gradients(-((torch.tensor(batch.returns) - values) ** 2).mean() / 2, v)
    )


def slope_estimate(seed, **settings):
    """One update's gradient of J(K, b) = E −(x² + u² + (x + u)² + u'²), u = K·x + b, from K = b = 0."""
    plain = {"optimizer": "sgd", "learning_rate": 1.0, "norm_obs": False, "max_grad_norm": None, "net_arch": "linear"}
    trainer = Trainer(
        quick_spec({"id": LQR, "max_episode_steps": 2}, "finite_difference", 10**6, {"seed": seed}, **plain | settings)
    )
    learner = trainer.algorithm
    learner.backend.write(learner.weights.parameters, np.zeros(learner.weights.size, np.float32))
    while not learner.optimizer.count:
        trainer.advance(0)
    state = learner.weights.state_dict()
    return [state["actor.0.weight"].item(), state["actor.0.bias"].item()]


@pytest.mark.parametrize("directions", ["coordinates", "random"])
@pytest.mark.parametrize(("difference", "epsilon"), [("central", 0.01), ("forward", 0.001)])
def test_finite_differences_estimate_the_gradient(directions, difference, epsilon):
    estimates = np.array(
        [
            slope_estimate(seed, directions=directions, difference=difference, epsilon=epsilon, n_envs=4)
            for seed in range(60)
        ]
    )
    assert (abs(estimates.mean(axis=0) - [-2, 0]) < 4 * estimates.std(axis=0) / 60**0.5).all()
    assert estimates[:, 0].std() < 2.5


def test_common_random_numbers_cancel_most_of_the_noise():
    common, apart = (
        np.std([slope_estimate(seed, common_random_numbers=on, epsilon=0.01) for seed in range(20)])
        for on in (True, False)
    )
    assert apart > 20 * common


def test_finite_differences_train_a_hard_threshold(where):
    environment = probe(
        lambda seen, action: float(action == (seen[0] > 0.5)),
        spaces.Discrete(2),
        observe=lambda rng: rng.uniform(-1, 1, 1).astype(np.float32),
        length=20,
    )
    settings = {"deterministic": True, "learning_rate": 0.1, "epsilon": 0.2} | where
    policy = pgengine.train(
        environment, "finite_difference", seed=0, total_steps=12_000, hyperparameters=settings
    ).policy
    assert [policy.act([x]) for x in (-1, 0, 0.4, 0.6, 1)] == [0, 0, 0, 1, 1]


def test_a_table_has_one_weight_for_each_pair_and_starts_where_it_is_told():
    trainer = Trainer(quick_spec(CORRIDOR, "reinforce", logits_init=np.log([0.95, 0.05]).tolist(), net_arch="tabular"))
    assert {name: array.shape for name, array in trainer.snapshot().weights.state_dict().items()} == {
        "actor.0.weight": (2, 1)
    }
    assert exact.table(trainer.snapshot())[0] == pytest.approx([0.95, 0.05])
