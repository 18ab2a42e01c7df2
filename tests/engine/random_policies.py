"""Random policies of every form that the engine makes, and episodes to put to them."""

from statistics import NormalDist

import gymnasium
import numpy as np
import onnxruntime
from gymnasium import spaces as gym
from tritonclient.http import InferInput
from tritonclient.utils import np_to_triton_dtype

from pgengine.distribution import Distribution
from pgengine.envs.gymnasium_spaces import AgentSpaces, from_gymnasium
from pgengine.kernels import random
from pgengine.layout import Layout, feature_count, images
from pgengine.networks.architecture import Architecture, Recurrence, Team
from pgengine.networks.backends import backend_for
from pgengine.networks.weights import Weights
from pgengine.policy import Policy
from pgengine.policy_info import PolicyInfo

CHOICES = [
    gym.Discrete(2, start=10),
    gym.Discrete(5, start=-2),
    gym.Discrete(1),
    gym.MultiDiscrete([3, 2, 3], start=[0, 7, -1]),
    gym.MultiDiscrete([[2, 4], [3, 2]]),
    gym.MultiBinary(3),
    gym.MultiBinary([2, 2]),
]
BOUNDED = [
    gym.Box(np.float32([0, -10]), np.float32([1, -2])),
    gym.Box(-2, 2, ()),
    gym.Box(1e9, 1e9 + 1, (2, 1), np.float64),
    gym.Box(950, 1050, (3,)),
]
BOXES = [
    *BOUNDED,
    gym.Box(-np.inf, np.inf, (2,)),
    gym.Box(np.float32([3, -np.inf]), np.float32([np.inf, 5])),
    gym.Box(-4, 9, (2,), np.int32),
    gym.Box(0, 1, (2,), np.float16),
]
IMAGES = [
    gym.Box(0, 255, (6, 7, 3), np.uint8),
    gym.Box(0, 255, (2, 5, 8), np.uint8),
    gym.Box(0, 255, (36, 38), np.uint8),
    gym.Box(0, 1, (5, 5, 1)),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_space(rng, leaves, depth=2):
    if not depth or rng.random() < 0.5:
        return pick(rng, leaves)
    parts = [random_space(rng, leaves, depth - 1) for _ in range(rng.integers(1, 4))]
    keys = rng.permutation(["a", "a.0", "0", "näme %2E"]).tolist()
    return pick(rng, [gym.Tuple(parts), gym.Dict(list(zip(keys, parts, strict=False)))])


def random_policy(seed):
    """With the Gymnasium spaces that it plays in."""
    rng = np.random.default_rng(seed)
    if seed % 8 == 7:
        seen, done = (AgentSpaces([(n, pick(rng, kind)) for n in "ba"]) for kind in (CHOICES + BOXES, BOUNDED))
    else:
        seen = random_space(rng, pick(rng, [CHOICES + BOXES, CHOICES + BOXES + 3 * IMAGES]))
        done = random_space(rng, pick(rng, [CHOICES, BOXES, BOUNDED, CHOICES + BOXES]))
    options = {"frames": pick(rng, [1, 1, 3]), "cell": pick(rng, [None, None, "gru", "lstm"])}
    return make_policy(seen, done, seed, masked=rng.random() < 0.5, **options), seen, done


def make_policy(seen, done, seed=0, frames=1, cell=None, masked=False):
    rng, observations, actions = np.random.default_rng(seed), from_gymnasium(seen), from_gymnasium(done)
    pi = Distribution(actions)
    shape = {"hidden": pick(rng, [(), (7,), (9, 5)]), "activation": pick(rng, ["tanh", "relu"])}
    squash = pick(rng, ["sample", "mean"]) if not pi.logits and np.isfinite(actions.columns[1:]).all() else "none"
    if isinstance(seen, AgentSpaces):
        sizes = [(feature_count(own), its.width) for own, its in zip(observations.spaces, actions.spaces, strict=True)]
        network = Team(members=[Architecture(inputs=n, outputs=m, constants=m, **shape) for n, m in sizes])
        frames, squash = 1, "mean"
    else:
        if found := tuple(image for *_, image in images(observations)):
            shape |= {"images": found, "frames": frames, "frame_features": feature_count(observations)}
        constants = 0 if squash == "sample" else pi.gaussians
        network = Architecture(
            inputs=Layout(observations, actions, frames).seen,
            outputs=pi.outputs - constants,
            constants=constants,
            recurrence=cell and Recurrence(cell=cell, size=6),
            bias=rng.random() < 0.8,
            **shape,
        )
    info = PolicyInfo(
        algorithm="ppo",
        environment=None,
        observation_space=observations,
        action_space=actions,
        network=network,
        frames=frames,
        masked=masked and pi.logits > 0,
        clip_obs=pick(rng, [1.5, 10.0]) if observations.columns.high.max() > 10 else pick(rng, [None, 1.5]),
        squash=squash,
        deterministic=rng.random() < 0.5,
    )
    weights = Weights(backend_for("cpu", on_torch=not network.dense), actor=network)
    slots = {f"actor.{name}": slot.shape for name, slot in network.slots.items()}
    weights.load_state_dict({name: rng.normal(0, max(np.prod(s[1:]), 4) ** -0.5, s) for name, s in slots.items()})
    policy = Policy(info, weights)
    seen.seed(seed)
    policy.encoder.observe(policy.layout.begin(observations.parse([seen.sample() for _ in range(20)], "")))
    return policy


def named(name, values):
    """A batch of Gymnasium values as tensors, by the manual's rule for their names."""
    if not isinstance(values[0], dict | tuple):
        return {name: np.array(values)}
    keys = values[0] if isinstance(values[0], dict) else range(len(values[0]))
    inner = {key: f"{name}.{str(key).replace('%', '%25').replace('.', '%2E')}" for key in keys}
    return {n: array for key in keys for n, array in named(inner[key], [value[key] for value in values]).items()}


def random_masks(policy, rows, rng):
    parts = [rng.random((rows, count)) for count in policy.distribution.choices]
    return np.hstack([part >= np.minimum(part.max(axis=1, keepdims=True), 0.5) for part in parts])


def noise_of(policy, rows, seed):
    """The standard normal numbers that stand for what `act` draws with this seed."""
    stream, pi, noise = random.new_stream(seed), policy.distribution, []
    for _ in range(rows):
        choices = [NormalDist().inv_cdf(random.uniform(stream)) for _ in pi.choices]
        random.normals(stream, 1.0, 100.0, gaussians := np.empty((1, pi.gaussians), np.float32))
        noise.append([*choices, *gaussians[0]])
    return np.float32(noise)


def cartpole_policy(seed=1, **options):
    env = gymnasium.make("CartPole-v1")
    return make_policy(env.observation_space, env.action_space, seed, **options)


def load_graph(model):
    """A function from named inputs to named outputs. Its `shapes` are those that the graph declares."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)

    def run(inputs):
        return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))

    run.shapes = {each.name: each.shape for each in (*session.get_inputs(), *session.get_outputs())}
    return run


def _as_gymnasium(space, value):
    if isinstance(space, gym.Dict):
        return {key: _as_gymnasium(part, value[key]) for key, part in space.items()}
    if isinstance(space, gym.Tuple):
        return tuple(map(_as_gymnasium, space, value))
    array = np.array(value, space.dtype)
    assert space.contains(array)
    return array


def same_actions(outputs, actions, space):
    """Whether tensors hold these actions, in the space's own types, to within float32's rounding in the network."""
    expected = named("action", [_as_gymnasium(space, action) for action in actions])
    assert set(expected) == {name for name in outputs if name.startswith("action")}
    for name, array in expected.items():
        rounding = {"float16": 1e-3, "float32": 1e-6}.get(array.dtype.name, 0)
        np.testing.assert_allclose(outputs[name], array, rtol=rounding, atol=2e-4, strict=True)


def same_answers(outputs, answer, space):
    same_actions(outputs, answer["actions"], space)
    np.testing.assert_allclose(outputs["log_prob"], np.float32(answer["log_probs"]), rtol=1e-4, atol=1e-4, strict=True)
    assert ("probabilities" in outputs) == (answer["probabilities"] is not None)
    if "probabilities" in outputs:
        np.testing.assert_allclose(outputs["probabilities"], np.float32(answer["probabilities"]), 1e-4, strict=True)


def triton_inputs(arrays, binary=True):
    return [
        InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, binary)
        for name, array in arrays.items()
    ]
