"""The seconds of training that a peer takes to solve a task with its own tuned settings.

python solve.py PEER ENVIRONMENT TARGET, then a seed on each line of standard input. Solved is a mean of TARGET over 20
episodes. Building, compiling and evaluating are left out of the time.
"""

import importlib
import math
import sys
import time
from collections.abc import Callable

import gymnasium
import numpy as np

EPISODES, MOST_SECONDS = 20, 60
# From a seed to two functions: one trains for a stretch, the other gives the mean return.
Start = Callable[[int], tuple[Callable[[], object], Callable[[], float]]]

# RL Baselines3 Zoo, hyperparams/ppo.yml
ZOO = {
    "CartPole-v1": {"n_envs": 8, "steps": 10**5, "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98}
    | {"n_epochs": 20, "learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    "Acrobot-v1": {"n_envs": 16, "steps": 10**6, "normalize": True, "n_steps": 256, "gae_lambda": 0.94, "n_epochs": 4},
    "Pendulum-v1": {"n_envs": 4, "steps": 10**5, "n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3}
    | {"use_sde": True, "sde_sample_freq": 4},
}
# rejax, configs/gymnax
_TANH = {"agent_kwargs": {"activation": "tanh"}, "num_envs": 5, "num_steps": 100, "num_epochs": 5, "eval_freq": 1000}
_TANH |= {"num_minibatches": 5, "learning_rate": 0.00075, "max_grad_norm": 0.5}
_SWISH = {"agent_kwargs": {"activation": "swish"}, "normalize_observations": True}
REJAX = {
    ("ppo", "CartPole-v1"): _TANH,
    ("ppo", "Acrobot-v1"): _TANH | {"normalize_observations": True},
    ("ppo", "Pendulum-v1"): _SWISH
    | {"num_envs": 100, "num_steps": 100, "num_epochs": 10, "num_minibatches": 10, "learning_rate": 1e-3}
    | {"max_grad_norm": 10, "gamma": 0.995, "ent_coef": 0.0, "eval_freq": 10_000},
    ("sac", "Pendulum-v1"): _SWISH
    | {"num_envs": 1, "buffer_size": 10_000, "fill_buffer": 256, "batch_size": 256, "learning_rate": 0.01}
    | {"polyak": 0.98, "eval_freq": 100},
}


def mean_return(envs: gymnasium.vector.VectorEnv, act: Callable[[np.ndarray], np.ndarray]) -> float:
    (observations, _), going, total = envs.reset(), np.ones(EPISODES, bool), 0.0
    while going.any():
        observations, rewards, terminated, truncated, _ = envs.step(act(observations))
        total, going = total + rewards[going].sum(), going & ~(terminated | truncated)
    return total / EPISODES


def stable_baselines(name: str, package: str = "stable_baselines3") -> Start:
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    settings, judges = dict(ZOO[name]), gymnasium.make_vec(name, EPISODES)
    copies, steps, normalize = settings.pop("n_envs"), settings.pop("steps"), settings.pop("normalize", False)
    if package == "sbx":  # its PPO has no state-dependent exploration
        settings = {key: value for key, value in settings.items() if "sde" not in key}

    def start(seed: int):
        env = make_vec_env(name, copies, seed=seed)
        env = VecNormalize(env) if normalize else env
        model = importlib.import_module(package).PPO("MlpPolicy", env, seed=seed, device="cpu", **settings)
        # The schedules follow the Zoo's whole run, not each stretch of it.
        model._update_current_progress_remaining = lambda done, _: setattr(
            model, "_current_progress_remaining", max(0, 1 - done / steps)
        )
        see = env.normalize_obs if normalize else np.asarray
        judges.reset(seed=seed)
        if package == "sbx":  # each new model compiles in its first stretch, so that one's training is free
            model.learn(1024)
        return (
            lambda: model.learn(1024, reset_num_timesteps=False),
            lambda: mean_return(judges, lambda seen: model.predict(see(seen), deterministic=True)[0]),
        )

    return start


def rejax(name: str, algorithm: str) -> Start:
    import jax
    import rejax as library

    settings = REJAX[algorithm, name]
    agent = library.get_algo(algorithm).create(env=name, total_timesteps=settings["eval_freq"], **settings)
    agent = agent.replace(eval_callback=lambda *_: 0.0)
    begin, shape = jax.jit(agent.init_state), None

    # Each call of `init_state` makes a new class, which would compile again, so states travel as their leaves.
    @jax.jit
    def train(leaves):
        return jax.tree.leaves(agent.train(train_state=shape.unflatten(leaves))[0])

    @jax.jit
    def evaluate(leaves):
        state, steps = shape.unflatten(leaves), agent.env_params.max_steps_in_episode
        act = agent.make_act(state)

        def greedy(observation, key):  # rejax only samples; the median of many draws stands for the likeliest action
            draws = jax.vmap(act, (None, 0))(observation, jax.random.split(key, 33))
            return jax.numpy.sort(draws, axis=0)[16]

        return library.evaluate.evaluate(greedy, state.rng, agent.env, agent.env_params, EPISODES, steps)[1].mean()

    def start(seed: int):
        nonlocal shape
        leaves, shape = jax.tree.flatten(begin(jax.random.PRNGKey(seed)))
        jax.block_until_ready(train(train(leaves)))

        def stretch() -> None:
            leaves[:] = jax.block_until_ready(train(leaves))

        return stretch, lambda: float(evaluate(leaves))

    return start


def rltools(name: str) -> Start:
    """Its SAC's defaults are those tuned for Pendulum."""
    import rltools as library

    def make() -> gymnasium.Env:
        return gymnasium.wrappers.RescaleAction(gymnasium.make(name), -1, 1)

    module = library.SAC(make, enable_evaluation=False, STEP_LIMIT=10**5, interface_name="solve")
    judges = gymnasium.vector.SyncVectorEnv([make] * EPISODES)

    def start(seed: int):
        state = module.State(seed)
        judges.reset(seed=seed)
        return (
            lambda: [state.step() for _ in range(200)],
            lambda: mean_return(judges, lambda seen: np.float32([state.action(row) for row in seen]).clip(-1, 1)),
        )

    return start


PEERS = {
    "sb3": stable_baselines,
    "sbx": lambda name: stable_baselines(name, "sbx"),
    "rejax": lambda name: rejax(name, "ppo"),
    "rejax-sac": lambda name: rejax(name, "sac"),
    "rltools": rltools,
}

if __name__ == "__main__":
    start, target = PEERS[sys.argv[1]](sys.argv[2]), float(sys.argv[3])
    start(0)[1]()
    print("ready", flush=True)
    for seed in sys.stdin:
        (stretch, evaluate), seconds = start(int(seed)), 0.0
        while seconds < MOST_SECONDS and not (seconds and evaluate() >= target):
            began = time.perf_counter()
            stretch()
            seconds += time.perf_counter() - began
        print("figure", seconds if seconds < MOST_SECONDS else math.inf, flush=True)
