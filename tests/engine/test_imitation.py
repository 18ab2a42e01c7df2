"""Maximum likelihood on demonstrations, and starting from another job's policy."""

import numpy as np
import pytest
from gymnasium import spaces

from pgengine.demonstrations import Demonstrations
from pgengine.envs.catalogue import describe
from pgengine.envs.gymnasium_spaces import from_gymnasium
from pgengine.errors import InvalidInput
from pgengine.query import Query, answer
from pgengine.resolving import resolve
from pgengine.sources import from_demonstrations, from_environment
from pgengine.spec import parse_request
from pgengine.trainer import Trainer
from tests.engine import reference
from tests.engine.probes import UNIT, finish, fitting, probe, trained
from tests.engine.reference import assert_close, gradients, leaves, network
from tests.engine.updates import PLAIN, change

OBSERVATIONS = spaces.Box(-np.inf, np.inf, (1,))
MIXED = spaces.Tuple([spaces.Box(10, 30, (1,)), spaces.Discrete(3, start=5)])


def demonstrations(n=4000):
    """Around 1000: the value is 20 + (x − 1000)/25 ± 0.5, and the option is the first for 80% of high x."""
    rng = np.random.default_rng(0)
    x = rng.uniform(950, 1050, (n, 1))
    option = np.where(x > 1000, rng.random((n, 1)) > 0.8, 2)
    return Demonstrations(x, np.hstack([20 + (x - 1000) / 25 + rng.normal(0, 0.5, (n, 1)), option]))


def imitator(state=None, total_steps=200_000, **hyperparameters):
    request = {
        "algorithm": "mle",
        "dataset": "rows",
        "seed": 0,
        "total_steps": total_steps,
        "hyperparameters": hyperparameters,
    }
    spec = resolve(parse_request(request), (from_gymnasium(OBSERVATIONS), from_gymnasium(MIXED)), 2**33)
    return Trainer(spec, state, from_demonstrations(spec, demonstrations()))


def starting_from(policy, environment, algorithm, **hyperparameters):
    request = parse_request(
        {"environment": environment, "algorithm": algorithm, "init_from": "a", "hyperparameters": hyperparameters}
    )
    spec = resolve(request, describe(request.environment), 2**33, policy.info)
    return Trainer(spec, source=from_environment(spec, policy))


def test_mles_update_is_the_gradient_of_the_log_likelihood(where):
    trainer = imitator(**{name: value for name, value in PLAIN.items() if name != "gamma"}, **where)
    mle, (features, actions) = trainer.algorithm, trainer.collector.collect(0)
    w = leaves(mle.weights.state_dict())
    objective = reference.log_prob(network(w, "actor", features, "tanh"), [3], actions).mean()
    mle.update((features, actions), 0, False)
    assert_close(change(mle.weights, w), gradients(objective, w))


def test_it_recovers_the_demonstrators_distribution_and_is_scored_on_held_out_rows():
    trainer, checkpoint = imitator(learning_rate={"start": 0.01, "end": 0}), None
    while not trainer.done:
        checkpoint = trainer.advance().checkpoint
    drawn = answer(checkpoint.policy, Query(observations=[[1025]] * 5000, deterministic=False, seed=0))["actions"]
    values, options = np.array([(value[0], option) for value, option in drawn]).T
    assert (values.mean(), values.std(), np.mean(options == 5)) == pytest.approx((21, 0.5, 0.8), abs=0.05)
    entropy = np.log(0.5 * (2 * np.pi * np.e) ** 0.5) - (0.8 * np.log(0.8) + 0.2 * np.log(0.2)) / 2
    assert (checkpoint.evaluation.metric, checkpoint.evaluation.score) == (
        "log_likelihood",
        pytest.approx(-entropy, abs=0.2),
    )
    assert len(trainer.collector.table) == 3600


def test_it_resumes_exactly(where):
    whole, first = imitator(total_steps=640, **where), imitator(total_steps=640, **where)
    first.advance(0)
    resumed = imitator(first.state(), 640, **where)
    finish(whole), finish(resumed)
    assert resumed.state() == whole.state()


@fitting(UNIT)
@pytest.mark.parametrize("source", ["ppo", "sac"])
def test_any_job_starts_from_any_policy(algorithm, source):
    start = trained("Pendulum-v1", source, 500, net_arch=[9, 5], norm_obs=True).snapshot()
    policy, query = (
        starting_from(start, "Pendulum-v1", algorithm).snapshot(),
        {"observations": [[1, 0, 3], [0, -1, -2]]},
    )
    ours, theirs = (np.array(answer(each, Query(**query))["actions"]) / 2 for each in (policy, start))
    if (policy.info.squash != "none") != (source == "sac"):
        ours, theirs = (np.tanh(ours), theirs) if source == "sac" else (ours, np.tanh(theirs))
    assert ours == pytest.approx(theirs, abs=1e-6)


def test_a_start_keeps_its_actions_when_the_bounds_differ():
    narrow, wide = (probe(lambda *_: 0.0, spaces.Box(low, high, (1,))) for low, high in ((10, 30), (-np.inf, np.inf)))
    start = trained(narrow, "ppo", log_std_init=-3).snapshot()
    query = Query(observations=[[1]] * 5, deterministic=False, seed=0)
    ours, theirs = answer(starting_from(start, wide, "ppo").snapshot(), query), answer(start, query)
    assert np.ravel(ours["actions"]) == pytest.approx(np.ravel(theirs["actions"]))


@pytest.mark.parametrize(
    ("environment", "settings", "message"),
    [
        ("Acrobot-v1", {}, "init_from: that policy has another observation space"),
        ("CartPole-v1", {"net_arch": [3]}, "hyperparameters.net_arch: differs"),
        ("CartPole-v1", {"norm_obs": False}, "hyperparameters.norm_obs: differs"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(environment, settings, message):
    with pytest.raises(InvalidInput, match=message):
        starting_from(trained("CartPole-v1", "ppo").snapshot(), environment, "ppo", **settings)


def test_a_tables_preset_does_not_wreck_a_network_and_the_start_is_the_first_checkpoint():
    start = trained("CliffWalking-v1", "a2c").snapshot()
    trainer = starting_from(start, "CliffWalking-v1", "ppo")
    assert (trainer.algorithm.hp.learning_rate, trainer.algorithm.hp.ent_coef) == (3e-4, 0)
    first = trainer.advance().checkpoint
    assert (first.step, bool(first.confirmed)) == (0, True)
    np.testing.assert_equal(first.policy.weights.state_dict(), start.weights.state_dict())


def test_a_linear_start_does_not_make_the_critic_linear():
    start = trained("Pendulum-v1", "finite_difference", 1).snapshot()
    hp = starting_from(start, "Pendulum-v1", "td3").spec.hyperparameters
    assert hp["net_arch"] == {"pi": [], "vf": [64, 64]}
    with pytest.raises(InvalidInput, match="net_arch: a critic that is linear"):
        starting_from(start, "Pendulum-v1", "td3", net_arch="linear")


def test_a_trainer_with_no_source_refuses_a_spec_that_names_what_it_was_not_given():
    warm = starting_from(trained("CartPole-v1", "ppo").snapshot(), "CartPole-v1", "ppo")
    for field, trainer in (("init_from", warm), ("dataset", imitator())):
        with pytest.raises(InvalidInput, match=f"^{field}: "):
            Trainer(trainer.spec)
