"""Masks, images, frames, memory, teams and parallel stepping, from training through to the served answer."""

import os
import time

import numpy as np
import pytest
import torch
from gymnasium import spaces

import pgengine
from pgengine.algorithms import ALGORITHMS
from pgengine.envs.gymnasium_spaces import from_gymnasium
from pgengine.envs.parallel import ParallelEnvs
from pgengine.errors import InvalidInput
from pgengine.kernels.distributions import GREEDY, SAMPLE
from pgengine.library import make_spec
from pgengine.masks import mask_bias
from pgengine.policy import Policy
from pgengine.query import Query, answer
from pgengine.trainer import Trainer
from tests.engine.probes import QUICK, UNIT, Probe, finish, fits, fitting, probe, quick_spec, register, team, trained
from tests.engine.reference import assert_close, gradients, leaves, network
from tests.engine.test_resume import assert_resumes_exactly

PAIR = spaces.Discrete(2)


def supporting(feature):
    return [name for name in QUICK if feature in ALGORITHMS[name].supports]


def reopened(trainer):
    return Policy.from_bytes(trainer.snapshot().to_bytes())


class Forbidding(Probe):
    """Pays the action's number, and allows a random two of the four."""

    def __init__(self):
        super().__init__(
            UNIT, spaces.Discrete(4), lambda rng: np.ones(1, np.float32), lambda _, action: float(action), 3
        )

    def reset(self, **arguments):
        return super().reset(**arguments)[0], self.info()

    def step(self, action):
        assert self.mask[action]
        return *super().step(action)[:4], self.info()

    def info(self):
        self.mask = self.np_random.permutation(np.int8([1, 1, 0, 0]))
        return {"action_mask": self.mask}


@fitting(PAIR)
def test_a_masked_action_is_never_taken_in_training_or_given_to_a_query(algorithm):
    environment = register(Forbidding, max_episode_steps=3)
    policy = reopened(trained(environment, algorithm, 3000, gamma=0.5))
    masks = [[1, 1, 0, 0], [1, 0, 1, 0], [0, 0, 1, 1]]
    assert answer(policy, Query(observations=[[1]] * 3, action_mask=masks))["actions"] == [1, 2, 3]
    assert policy.act([1], action_mask=np.int8([1, 0, 0, 0]), deterministic=False) == 0
    with pytest.raises(InvalidInput, match="action_mask: required"):
        policy.act([1])
    assert_resumes_exactly(quick_spec(environment, algorithm, 128))


def test_imitation_is_evaluated_with_masks_and_a_warm_start_keeps_them():
    environment, job = register(Forbidding), {"seed": 0, "total_steps": 128, "n_eval_episodes": 2}
    rows = pgengine.record(trained(environment, "a2c").snapshot(), environment, total_steps=50)
    assert pgengine.train(environment, "mle", dataset=rows, **job).policy.info.masked
    masked = trained("Taxi-v4", "a2c", 16).snapshot()
    assert [
        make_spec("Taxi-v4", "ppo", init_from=start).hyperparameters["action_masking"] for start in (None, masked)
    ] == [False, True]


@pytest.mark.parametrize(
    ("space", "mask", "allowed"),
    [
        (spaces.MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1])), [0, 1, 1, 0, 1]),
        (spaces.MultiDiscrete([2, 3]), [0, 1, 1, 0, 1], [0, 1, 1, 0, 1]),
        (spaces.Tuple([spaces.MultiDiscrete([2, 3]), UNIT]), (([0, 1], [1, 0, 1]), None), [0, 1, 1, 0, 1]),
        (spaces.Dict(a=PAIR, b=spaces.Discrete(3)), {"b": [1, 0, 1], "a": [0, 1]}, [0, 1, 1, 0, 1]),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
    ],
)
def test_masks_are_taken_in_gymnasiums_forms(space, mask, allowed):
    assert (mask_bias(from_gymnasium(space), [mask], "mask")[0] == 0).tolist() == allowed
    with pytest.raises(InvalidInput, match="mask: allows no action"):
        mask_bias(from_gymnasium(space), [[0, 0, *allowed[2:]]], "mask")


def spot(shape, dtype):
    """A bright pixel in the top or the bottom half of a dim image."""

    def observe(rng):
        image = rng.integers(0, 30, (8, 8, 1))
        image[rng.integers(8), rng.integers(8)] = 255
        return np.broadcast_to(image, (8, 8, 3)).transpose((2, 0, 1) if shape[0] == 3 else (0, 1, 2)).astype(dtype)

    return spaces.Box(0, 255, shape, dtype), observe


def in_bottom_half(image):
    return int(np.unravel_index(image.argmax(), image.shape)[image.shape[0] == 3] >= 4)


@pytest.mark.parametrize(("shape", "dtype"), [((8, 8, 3), np.uint8), ((3, 8, 8), np.float32)])
def test_a_cnn_learns_where_a_spot_is(shape, dtype):
    space, observe = spot(shape, dtype)
    environment = probe(lambda image, action: float(action == in_bottom_half(image)), PAIR, space, observe)
    trainer = trained(environment, "ppo", 3000, learning_rate=0.002)
    images = [observe(np.random.default_rng(seed)) for seed in range(200)]
    actions = answer(reopened(trainer), Query(observations=[image.tolist() for image in images]))["actions"]
    assert trainer.backend == "torch"
    assert np.mean(np.equal(actions, list(map(in_bottom_half, images)))) > 0.95


def mixed_images(actions):
    space, observe = spot((8, 8, 3), np.uint8)
    both = spaces.Dict([("a", spaces.Discrete(2)), ("camera", space), ("z", UNIT)])
    return probe(
        lambda *_: 1.0,
        actions,
        both,
        lambda rng: {"a": 1, "camera": observe(rng), "z": rng.random(1, np.float32)},
        length=3,
        limit=3,
    )


def test_stacked_bytes_are_scaled_once_and_convolved_as_channels(where):
    if where.get("backend") == "kernels":
        with pytest.raises(InvalidInput, match="backend: the kernels run only dense layers"):
            quick_spec(mixed_images(PAIR), "ppo", **where)
        return
    trainer = Trainer(quick_spec(mixed_images(PAIR), "ppo", n_envs=1, n_stack=2, ortho_init=False, **where))
    r, w = trainer.collector.collect(SAMPLE), leaves(trainer.algorithm.weights.state_dict())
    raw, features = r.observations.reshape(32, 2, -1), r.features.reshape(32, 2, -1)
    np.testing.assert_allclose(features[:, :, 2:-1], raw[:, :, 1:-1] / 255, rtol=1e-6)
    assert (raw[1, 1] == raw[0, 0]).all()  # the older frame
    assert (raw[3, 1] == raw[3, 0]).all()  # and never one from the episode before

    x = torch.tensor(features[:, :, 2:-1]).double().view(32, 2, 8, 8, 3).permute(0, 1, 4, 2, 3).reshape(32, 6, 8, 8)
    for layer in (0, 1):
        x = torch.nn.functional.conv2d(
            x, w[f"actor.image0.{layer}.weight"], w[f"actor.image0.{layer}.bias"], layer + 1, 1
        ).relu()
    x = torch.hstack([x.flatten(1), torch.tensor(features[:, :, :2]).flatten(1), torch.tensor(features[:, :, -1])])
    assert_close(
        trainer.algorithm.actor.predict(r.features),
        network({k: v for k, v in w.items() if "image" not in k}, "actor", x, "tanh"),
    )


@pytest.mark.parametrize("recurrent", [None, "gru"])
def test_shared_convolutions_get_the_gradient_of_the_actors_objective_and_the_critics(recurrent):
    settings = {"ortho_init": False, "recurrent": recurrent, "recurrent_size": 4, "n_envs": 1, "n_steps": 32}
    trainer = Trainer(quick_spec(mixed_images(PAIR), "a2c", **settings, learning_rate=0, vf_coef=3))
    algorithm, r = trainer.algorithm, trainer.collector.collect(SAMPLE)
    batch, w, rows = algorithm.estimate(r), leaves(algorithm.weights.state_dict()), torch.tensor(r.features).double()
    assert not [name for name in w if name.startswith("critic.image")]
    algorithm.improve(batch._replace(advantages=0 * batch.advantages), 0, 0, False)
    from_critic = algorithm.weights.named(algorithm.weights.gradient)

    x = rows[:, 2:194].view(32, 8, 8, 3).permute(0, 3, 1, 2)
    for layer in (0, 1):
        x = torch.conv2d(x, *(w[f"actor.image0.{layer}.{part}"] for part in ("weight", "bias")), layer + 1, 1).relu()
    values = network(w, "critic", torch.hstack([x.flatten(1), rows[:, :2], rows[:, 194:199]]), "tanh")[:, 0]
    assert_close(algorithm.critic.predict(r.features), values)
    (-3 * ((torch.tensor(batch.returns) - values) ** 2).mean()).backward()
    for name in (name for name in w if "image" in name or "critic" in name):
        assert_close(from_critic[name], w[name].grad)

    algorithm.improve(batch, 0, 0, False)
    both = algorithm.weights.named(algorithm.weights.gradient)
    algorithm.improve(batch._replace(returns=algorithm.critic.predict(r.features)), 0, 0, False)
    from_actor = algorithm.weights.named(algorithm.weights.gradient)
    assert from_actor["actor.image0.0.weight"].any()
    assert_close(
        both["actor.image0.0.weight"], from_actor["actor.image0.0.weight"] + from_critic["actor.image0.0.weight"]
    )


@pytest.mark.parametrize("algorithm", supporting("images"))
def test_images_and_frames_train_resume_and_serve(algorithm):
    actions = UNIT if fits(algorithm, UNIT) else PAIR
    small = (
        {"buffer_size": 64, "learning_starts": 56, "train_freq": 4, "n_envs": 1} if "tau" in QUICK[algorithm] else {}
    )
    spec = quick_spec(mixed_images(actions), algorithm, 64, n_stack=2, **small)
    whole, first = Trainer(spec), Trainer(spec)
    first.advance(0)
    resumed = Trainer(spec, first.state())
    finish(whole), finish(resumed)
    assert resumed.state() == whole.state()
    assert actions.contains(reopened(whole).episode()({"z": [0], "a": 0, "camera": np.zeros((8, 8, 3))}))


class Recall(Probe):
    """Shows a cue, then nothing; the third action is paid if it repeats the cue."""

    def __init__(self):
        super().__init__(spaces.Discrete(3), PAIR, lambda rng: rng.integers(2), None, 3)

    def step(self, action):
        self.steps += 1
        return 2, float(self.steps == 3 and action == self.observation), self.steps == 3, False, {}


def recalled(policy):
    """The third actions of two episodes, one for each cue, queried as a batch."""
    reply = answer(policy, Query(observations=[0, 1], deterministic=True))
    for _ in range(2):
        reply = answer(policy, Query(observations=[2, 2], state=reply.get("state"), deterministic=True))
    return reply["actions"]


@pytest.mark.parametrize(
    ("algorithm", "memory"),
    [(name, {"recurrent": "gru"}) for name in supporting("recurrent")]
    + [("ppo", {"recurrent": "lstm"}), ("ppo", {"n_stack": 3}), ("sac", {"n_stack": 3})],
)
def test_a_policy_with_memory_recalls_a_cue(algorithm, memory):
    environment = register(Recall, max_episode_steps=3)
    assert recalled(reopened(trained(environment, algorithm, 2500, recurrent_size=8, **memory))) == [0, 1]
    assert_resumes_exactly(quick_spec(environment, algorithm, 96, recurrent_size=8, **memory))


def test_a_policy_without_memory_cannot():
    assert len(set(recalled(reopened(trained(register(Recall), "ppo", 2500))))) == 1


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_gradients_flow_back_through_time_within_an_episode_only(cell, where):
    place = {"backend": "torch"} if where.get("backend") else where
    trainer = Trainer(
        quick_spec(
            {"id": "CartPole-v1", "max_episode_steps": 5},
            "a2c",
            recurrent=cell,
            recurrent_size=4,
            n_steps=12,
            ortho_init=False,
            **place,
        )
    )
    trainer.collector.collect(SAMPLE)
    r, weights = trainer.collector.collect(SAMPLE), trainer.algorithm.weights
    w, module = leaves(weights.state_dict()), {"gru": torch.nn.GRUCell, "lstm": torch.nn.LSTMCell}[cell](4, 4)
    named = {
        f"{part}_{short}": w[f"actor.cell.{side}.{part}"]
        for part in ("weight", "bias")
        for side, short in (("input", "ih"), ("memory", "hh"))
    }
    features, outputs = torch.tensor(r.features).double(), []
    memory = features[:2, 4:-1]
    for rows in np.arange(24).reshape(12, 2):
        state = torch.func.functional_call(
            module, named, (features[rows, :4], memory if cell == "gru" else memory.chunk(2, 1))
        )
        memory = state if cell == "gru" else torch.hstack(state)
        outputs.append(network({k: v for k, v in w.items() if "cell" not in k}, "actor", memory[:, :4], "tanh"))
        memory = memory * torch.tensor(~(r.terminated | r.truncated)[rows, None])
    d_outputs = np.random.default_rng(0).standard_normal((24, 2), np.float32)
    assert_close(weights.actor.forward(r.features), torch.vstack(outputs))
    weights.actor.backward(d_outputs)
    assert_close(weights.named(weights.gradient), gradients((torch.vstack(outputs) * torch.tensor(d_outputs)).sum(), w))


@pytest.mark.parametrize("memory", [{"recurrent": "lstm"}, {"n_stack": 3}, {"recurrent": "gru", "n_stack": 2}])
def test_queries_step_by_step_give_the_actions_of_evaluation(memory):
    trainer = trained({"id": "Pendulum-v1", "max_episode_steps": 10}, "ppo", 64, n_envs=1, ortho_init=False, **memory)
    policy, collector = reopened(trainer), trainer.collector
    collector.plan = collector.plan._replace(adapt=False)
    collector.restart(0)
    r, state, act = collector.collect(GREEDY), None, policy.episode()
    for observation, control, ended in zip(
        r.observations[:, :3], policy.distribution.controls(r.actions), r.truncated, strict=True
    ):
        reply = answer(policy, Query(observation=observation.tolist(), state=state, deterministic=True))
        assert reply["action"] == act(observation, deterministic=True) == pytest.approx(control, abs=1e-6)
        state, act = (None, policy.episode()) if ended else (reply["state"], act)
    for wrong in ("AAAA", "not base 64", [reply["state"]]):
        with pytest.raises(InvalidInput, match="state: "):
            answer(policy, Query(observation=[0, 0, 0], state=wrong))
    with pytest.raises(InvalidInput, match=r"policy\.episode\(\)"):
        policy.act([0, 0, 0])


def test_each_agent_of_a_team_answers_for_itself():
    policy = reopened(trained(team(), "maddpg", 3000, gamma=0, action_noise=0.5))
    whole = answer(policy, Query(observation={"second": [0.3, -0.5], "first": [0.6]}, deterministic=True))["action"]
    assert whole["first"] == pytest.approx([0.6], abs=0.15)
    for agent, observation in (("first", [0.6]), ("second", [0.3, -0.5])):
        assert answer(policy, Query(agent=agent, observation=observation, deterministic=True))["action"] == whole[agent]
    with pytest.raises(InvalidInput, match="did you mean 'first'"):
        answer(policy, Query(agent="frist", observation=[0]))


@pytest.mark.parametrize(
    ("environment", "algorithm", "settings", "message"),
    [
        (
            "Pendulum-v1",
            "sac",
            {"recurrent": "gru"},
            "hyperparameters.recurrent: sac does not support recurrent; these would work: ppo, a2c,",
        ),
        ("Pendulum-v1", "acer", {}, "algorithm: acer needs one discrete action.*these would work: ppo,.* td3"),
        ("CartPole-v1", "td3", {}, "algorithm: td3 needs continuous actions.*these would work: ppo,.* acer"),
        ("CartPole-v1", "maddpg", {}, "algorithm: maddpg needs several agents"),
        ("mpe/simple_spread-v4", "ppo", {}, "algorithm: ppo needs a single agent.*these would work: maddpg$"),
    ],
)
def test_what_an_algorithm_cannot_do_is_refused_with_those_that_can(environment, algorithm, settings, message):
    with pytest.raises(InvalidInput, match=message):
        quick_spec(environment, algorithm, **settings)


def slow(reward):
    def slowly(seen, action):
        time.sleep(0.001)
        return reward(seen, action)

    return probe(slowly, observe=lambda rng: rng.random(1, np.float32), length=5)


@pytest.mark.parametrize("algorithm", ["ppo", "impala"])
def test_slow_environments_step_in_other_processes_to_the_same_bits(algorithm):
    environment = slow(lambda seen, action: float(seen[0] * action[0]))
    serial, first = (
        Trainer(quick_spec(environment, algorithm, 120, n_envs=3, n_steps=8, cores=cores)) for cores in (1, 2)
    )
    collector = first.collector.actors[0].collector if algorithm == "impala" else first.collector
    assert isinstance(collector.envs, ParallelEnvs)
    first.advance(0)
    resumed = Trainer(first.spec, first.state())
    finish(serial), finish(resumed)
    assert resumed.state() == serial.state()
    first.close(), resumed.close()


@pytest.mark.parametrize(
    ("fault", "message"), [(lambda: 1 / 0, "raised ZeroDivisionError"), (lambda: os._exit(1), "has died")]
)
def test_a_fault_in_another_process_ends_the_run_with_its_cause(fault, message):
    parent = os.getpid()
    trainer = Trainer(quick_spec(slow(lambda *_: 0.0 if os.getpid() == parent else fault()), "ppo", cores=2))
    with pytest.raises(RuntimeError, match=message):
        trainer.advance()
    trainer.close()
