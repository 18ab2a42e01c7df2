"""The rule that draws logged decisions, learning from a log, and estimating a policy's value from one."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

import pgengine
from pgengine.decisions import estimators, log, rule
from pgengine.decisions.learning import LoggedDecisions
from pgengine.decisions.log import Log
from pgengine.errors import InvalidInput
from pgengine.library import make_spec
from pgengine.policy import Policy
from pgengine.sources import from_demonstrations
from pgengine.spaces import Box, MultiDiscrete
from pgengine.trainer import Trainer
from tests.engine import logs, reference
from tests.engine.logs import ALLOWED, CHOICES, estimated, explored, logged, random_policy, table, value
from tests.engine.probes import finish
from tests.engine.reference import assert_close, gradients, leaves, network
from tests.engine.updates import change

CANDIDATE, LOGGING = random_policy(1, 0.7), table(random_policy(2, 0.4))
UNIFORM = explored(LOGGING, 1)
SPACES = logs.SPACES.observation_space, logs.SPACES.action_space


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def trainer_on(dataset, state=None, **fields):
    spec = make_spec(None, "offline_pg", dataset=dataset, seed=0, **fields)
    rows = LoggedDecisions.of(dataset, spec.observation_space, spec.action_space)
    return Trainer(spec, state, from_demonstrations(spec, rows))


def test_the_propensity_of_several_choices_is_how_often_they_are_drawn_together(rng):
    n, allowed = 100_000, [1, 1, 1, 0, 1]
    arms = [np.tile(arm, (n, 1)) for arm in ([0.9, 0.1, 0.9, 0, 0.1], [0.1, 0.9, 0.2, 0, 0.8])]
    drawn = rule.draw(np.array([2, 3]), arms, [0.6, 0.4], 0.1, np.tile(allowed, (n, 1)), rng)
    for action in itertools.product((0, 1), (0, 2)):
        rows = (drawn.actions == action).all(axis=1)
        assert drawn.propensities[rows] == pytest.approx(rows.mean(), abs=0.006)
    assert not (drawn.actions[:, 1] == 1).any()
    together, apart = drawn.propensities[~drawn.actions.any(axis=1)][0], drawn.probabilities[0, [0, 2]].prod()
    assert together == pytest.approx(0.9 * (0.6 * 0.81 + 0.4 * 0.02) + 0.1 / 4)
    assert abs(together - apart) > 0.1


def test_returns_and_running_products_stay_inside_their_episodes(rng):
    lengths = rng.integers(1, 40, 30)
    rewards, first = rng.uniform(0.5, 2, lengths.sum()), np.concatenate([np.arange(n) == 0 for n in lengths])
    rows, parts = Log(*[rewards] * 5, first), np.split(rewards, lengths.cumsum()[:-1])
    assert rows.returns == pytest.approx(np.concatenate([part[::-1].cumsum()[::-1] for part in parts]))
    assert rows.so_far(rewards, np.multiply) == pytest.approx(np.concatenate([part.cumprod() for part in parts]))


def test_offline_pgs_update_is_the_gradient_of_the_doubly_robust_value(where, rng):
    n, actions = 200, MultiDiscrete.model_validate({"nvec": [2, 3]})
    allowed = np.column_stack([np.ones((n, 4)), rng.random(n) < 0.5])
    drawn = rule.draw(actions.columns.choices, [rng.random((n, 5)) ** 4 * allowed], [1], 0.1, allowed, rng)
    records = b"".join(log.pack(rng.normal(size=(n, 3)), drawn.actions, drawn.propensities, allowed))
    outcomes = np.column_stack([np.arange(n), np.arange(n) // 2, rng.normal(size=n)])
    dataset = log.as_dataset(records, outcomes, Box(shape=(3,)), actions, "log", "test")
    settings = {"optimizer": "sgd", "learning_rate": 1, "net_arch": [7], "ortho_init": False, "ent_coef": 0.1}
    trainer = trainer_on(dataset, hyperparameters=settings | {"max_weight": 1.5, **where})
    learner, batch = trainer.algorithm, trainer.collector.collect(0)

    w, masks = leaves(learner.weights.state_dict()), torch.tensor(batch.features[:, 3:]).double()
    outputs = network(w, "actor", batch.features[:, :3], "tanh") + masks
    values, taken = (
        network(w, "critic", batch.features[:, :3], "tanh"),
        torch.tensor(batch.actions).long() + torch.tensor([0, 2]),
    )
    errors = torch.tensor(batch.returns) - values.gather(1, taken).sum(dim=1)
    ratios = reference.log_prob(outputs, [2, 3], batch.actions).exp() / torch.tensor(batch.propensities)
    probabilities = torch.hstack([factor.probs for factor in reference.factors(outputs, [2, 3])])
    robust = (probabilities * values.detach()).sum(dim=1) + ratios.clamp(max=1.5) * errors.detach()
    objective = (robust + 0.1 * reference.entropy(outputs, [2, 3]) - errors**2).mean()
    assert masks.any()
    assert 0 < learner.update(batch, 0, True)["clip_fraction"] < 1
    assert_close(change(learner.weights, w), gradients(objective, w))


def test_it_learns_the_best_policy_from_a_rule_that_seldom_played_it(rng):
    earnings = logs.CHANCE * logs.PRIZE * ALLOWED
    worst = np.eye(logs.ACTIONS)[np.where(ALLOWED, earnings, np.inf).argmin(axis=1)]
    result = pgengine.train(None, "offline_pg", dataset=logged(worst, 0.3, 30_000, 1, rng), total_steps=300_000, seed=0)
    true = value(table(result.policy), 1)
    assert true > 0.95 * earnings.max(axis=1).mean()
    assert (result.evaluation.metric, result.evaluation.episodes) == ("estimated_return", 3000)
    assert result.evaluation.score == pytest.approx(true, rel=0.2)


def test_it_gives_up_a_reward_now_for_a_greater_one_later_in_the_episode(rng):
    first, n = rng.integers(2, size=2000), 2000
    seen, actions = (
        np.column_stack([np.zeros(n), 1 + first]).ravel(),
        np.column_stack([first, rng.integers(4, size=n)]).ravel(),
    )
    records = log.pack(
        seen[:, None], actions[:, None], np.tile([0.5, 0.25], n), np.tile([[1, 1, 0, 0], [1] * 4], (n, 1))
    )
    outcomes = np.column_stack(
        [np.arange(2 * n), np.arange(2 * n) // 2, np.column_stack([1 - first, 3 * first]).ravel()]
    )
    dataset = log.as_dataset(b"".join(records), outcomes, *SPACES, "log", "test")
    result = pgengine.train(None, "offline_pg", dataset=dataset, total_steps=30_000, seed=0)
    assert result.policy.act(0, action_mask=[1, 1, 0, 0], deterministic=True) == 1
    # The best first decision earns 3, and a second one the 1.5 that logged first ones led to.
    assert (result.evaluation.metric, result.evaluation.score) == ("one_step_return", pytest.approx(2.25, abs=0.3))


def test_training_and_estimating_resume_to_the_same_bits(rng):
    dataset = logged(UNIFORM, 1, 500, 2, rng)
    whole, part = trainer_on(dataset, total_steps=2000), trainer_on(dataset, total_steps=2000)
    part.advance(0)
    finish(whole), finish(resumed := trainer_on(dataset, part.state(), total_steps=2000))
    assert resumed.state() == whole.state()
    (run := logs.estimation(CANDIDATE, dataset)).advance(0)
    assert run.steps == 1
    assert estimated(CANDIDATE, dataset, state=run.state()) == estimated(CANDIDATE, dataset)


@pytest.mark.parametrize(("horizon", "per"), [(1, "episode"), (3, "episode"), (3, "decision")])
def test_intervals_cover_the_true_value_in_95_of_100_trials_whatever_the_reward_model(horizon, per, rng):
    """600 trials have a standard error of 0.9%."""
    target, episodes = table(CANDIDATE), 1200
    logging = LOGGING if horizon == 1 or per == "decision" else (LOGGING + target) / 2  # or too few samples would count
    behaviour, wrong, results = explored(logging, 0.2), rng.uniform(0, 3, target.shape), []
    for _ in range(600):
        rows = Log.of(logged(logging, 0.2, episodes, horizon, rng), *SPACES)
        states, actions = rows.observations[:, 0].astype(int), rows.actions[:, 0].astype(int)
        q, v = wrong[states, actions], (wrong * target).sum(axis=1)[states]
        results.append(estimators.estimate(rows, rows.ratios(CHOICES, target[states]), q, v, per).model_dump())
    truths = np.array([value(target, horizon, behaviour if per == "decision" else None), value(behaviour, horizon)])
    assert np.mean([result["supported"] for result in results]) > 0.9
    for name, share in logs.coverage(results, *truths / (horizon if per == "decision" else 1)).items():
        assert 0.92 <= share <= 0.98, name


def test_the_whole_job_covers_too_and_its_reward_model_narrows_the_interval(rng):
    """Fewer than 34 of 40 has a chance of 0.3%."""
    results = [estimated(CANDIDATE, logged(LOGGING, 0.2, 1200, 1, rng), seed=seed) for seed in range(40)]
    assert min(logs.coverage(results, value(table(CANDIDATE), 1), value(explored(LOGGING, 0.2), 1)).values()) >= 34 / 40
    robust, plain = (
        np.mean([each[name]["high"] - each[name]["low"] for each in results]) for name in ("doubly_robust", "ips")
    )
    assert robust < 0.9 * plain


def test_it_says_when_the_log_cannot_support_an_estimate(rng):
    def reason(dataset, **fields):
        result = estimated(CANDIDATE, dataset, **fields)
        assert not result["supported"]
        assert result["doubly_robust"] is result["ips"] is None
        return result["reason"]

    greedy = np.eye(logs.ACTIONS)[table(CANDIDATE).argmax(axis=1)]
    assert "too few episodes" in reason(logged(UNIFORM, 1, 1, 1, rng))
    assert "effective sample size" in reason(logged(UNIFORM, 1, 150, 30, rng))
    assert "effective sample size" in reason(logged(UNIFORM, 1, 150, 30, rng), deterministic=True)
    elsewhere = greedy.copy()
    elsewhere[2] = np.roll(greedy[2], 1)  # in one state, the log never shows what the candidate would do
    assert "lacks much" in reason(logged(elsewhere, 1e-6, 1000, 1, rng), deterministic=True)
    dataset = logged(UNIFORM, 1, 1000, 1, rng)
    assert "rewards differ" in reason(replace(dataset, extras=dataset.extras | {"reward": np.arange(1000) // 997.0}))


def test_an_estimate_leaves_out_what_any_ancestor_was_trained_on(rng):
    earlier, later, other = (logged(UNIFORM, 1, n, 2, rng, name) for n, name in ((300, "a"), (800, "a"), (900, "b")))
    parent = pgengine.train(None, "mle", dataset=earlier, total_steps=64).policy
    child = pgengine.train(None, "offline_pg", dataset=other, init_from=parent, total_steps=128).policy
    result = estimated(Policy.from_bytes(child.to_bytes()), later)
    assert (result["episodes"], result["excluded_decisions"]) == (500, 600)
    assert estimated(parent, other)["excluded_decisions"] == 0
    for dataset in (earlier, other):
        with pytest.raises(InvalidInput, match="was trained on"):
            estimated(child, dataset)


def test_a_file_has_no_propensities_to_trust(rng, tmp_path):
    pgengine.write_dataset(logged(UNIFORM, 1, 50, 1, rng), tmp_path / "log.csv")
    dataset = pgengine.read_dataset(tmp_path / "log.csv")
    assert "propensity" in dataset.info.ignored_columns
    for use in (lambda: pgengine.train(None, "offline_pg", dataset=dataset), lambda: estimated(CANDIDATE, dataset)):
        with pytest.raises(InvalidInput, match="no propensities"):
            use()
