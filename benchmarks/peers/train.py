"""One peer's steady-state steps per second on one workload, with start-up and compilation left out.

python train.py PEER WORKLOAD_JSON, then a number of seconds on each line of standard input.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import environments

Workload = dict[str, Any]
# Does some training, and says how many steps that was.
Chunk = Callable[[], int]


def stable_baselines(load: Workload, package: str = "stable_baselines3") -> Chunk:
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    name, policy, network = load.pop("algorithm").upper(), "MlpPolicy", {"net_arch": load.pop("hidden")}
    env = make_vec_env(load.pop("env"), load.pop("n_envs"), seed=0)
    if load.pop("recurrent", None):  # as ours: one cell, whose output the critic reads
        name, policy = "RecurrentPPO", "MlpLstmPolicy"
        network |= {"lstm_hidden_size": load.pop("recurrent_size"), "shared_lstm": True, "enable_critic_lstm": False}
    if load.pop("activation_fn", None):  # its convolutions come with a dense layer of 512
        policy, network = "CnnPolicy", {}
    algorithm = getattr(importlib.import_module("sb3_contrib" if name in ("TRPO", "RecurrentPPO") else package), name)
    model = algorithm(policy, env, policy_kwargs=network, seed=0, device="cpu", **load)

    def chunk() -> int:
        before = model.num_timesteps
        model.learn(400, reset_num_timesteps=False)
        return model.num_timesteps - before

    return chunk


def _wide_pendulum() -> Any:
    from gymnax.environments import Pendulum, spaces

    class Wide(Pendulum):
        def get_obs(self, *arguments: Any, **options: Any) -> Any:
            return super().get_obs(*arguments, **options).repeat(environments.REPEATS)

        def observation_space(self, params: Any) -> Any:
            return spaces.Box(-8, 8, (3 * environments.REPEATS,))

    return Wide()


def rejax(load: Workload) -> Chunk:
    import jax
    from rejax import PPO, SAC

    hidden = tuple(load["hidden"])
    if load["algorithm"] == "ppo":
        agent = PPO.create(
            env=load["env"],
            num_envs=load["n_envs"],
            num_steps=load["n_steps"],
            num_epochs=load["n_epochs"],
            num_minibatches=load["n_envs"] * load["n_steps"] // load["batch_size"],
            max_grad_norm=0.5,
            agent_kwargs={"activation": "tanh", "hidden_layer_sizes": hidden},
            total_timesteps=65_536,
            eval_freq=65_536,
        )
    else:
        steps = 512 if hidden[0] > 64 else 4096
        agent = SAC.create(
            env=_wide_pendulum() if load["env"] == "WidePendulum-v0" else load["env"],
            num_envs=1,
            batch_size=load["batch_size"],
            fill_buffer=0,
            buffer_size=20_000,
            hidden_layer_sizes=hidden,
            agent_kwargs={"activation": "relu"},
            total_timesteps=steps,
            eval_freq=steps,
        )
    train = jax.jit(agent.replace(eval_callback=lambda *_: 0.0).train)
    return lambda: int(train(jax.random.PRNGKey(0))[0].global_step)


def rltools(load: Workload) -> Chunk:
    import gymnasium
    import rltools as library

    def make_env() -> gymnasium.Env:
        return gymnasium.wrappers.RescaleAction(gymnasium.make(load["env"]), -1, 1)

    width, batch = load["hidden"][0], load["batch_size"]
    name, layers = f"{load['algorithm']}_{width}_{batch}", len(load["hidden"]) + 1
    shared = {"ACTOR_HIDDEN_DIM": width, "CRITIC_HIDDEN_DIM": width, "enable_evaluation": False, "interface_name": name}
    shared |= {"ACTOR_NUM_LAYERS": layers, "CRITIC_NUM_LAYERS": layers}
    if load["algorithm"] == "ppo":
        calls, steps = 1, load["n_envs"] * load["n_steps"]
        module = library.PPO(
            make_env,
            N_ENVIRONMENTS=load["n_envs"],
            ON_POLICY_RUNNER_STEPS_PER_ENV=load["n_steps"],
            BATCH_SIZE=batch,
            N_EPOCHS=load["n_epochs"],
            TOTAL_STEP_LIMIT=10**8,
            ACTOR_ACTIVATION_FUNCTION="FAST_TANH",
            CRITIC_ACTIVATION_FUNCTION="FAST_TANH",
            **shared,
        )
    else:
        calls = steps = 300
        module = getattr(library, load["algorithm"].upper())(
            make_env, ACTOR_BATCH_SIZE=batch, CRITIC_BATCH_SIZE=batch, STEP_LIMIT=200_000, **shared
        )
    state = module.State(0)

    def chunk() -> int:
        for _ in range(calls):
            state.step()
        return steps

    return chunk


# Each imports its own library: RLtools refuses to run beside torch.
PEERS = {
    "sb3": stable_baselines,
    "sbx": lambda load: stable_baselines(load, "sbx"),
    "rejax": rejax,
    "rltools": rltools,
    "torch": lambda load: importlib.import_module("plain_torch").plain_torch(load),
}

if __name__ == "__main__":
    run = PEERS[sys.argv[1]](json.loads(sys.argv[2]))
    run()
    print("ready", flush=True)
    for seconds in sys.stdin:
        start, done = time.perf_counter(), 0
        while time.perf_counter() - start < float(seconds):
            done += run()
        print("figure", done / (time.perf_counter() - start), flush=True)
