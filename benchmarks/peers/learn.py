"""The seconds that Stable-Baselines3's `learn` takes with the settings of one of our PPO jobs.

python learn.py JOB_JSON
"""

import json
import sys
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

torch.set_num_threads(1)
job = json.loads(sys.argv[1])
hp = job["hyperparameters"]
env = make_vec_env(job["environment"]["id"], hp["n_envs"], seed=job["seed"])
env = VecNormalize(env, norm_obs=hp["norm_obs"], norm_reward=hp["norm_reward"], gamma=hp["gamma"])
same = (
    "n_steps",
    "batch_size",
    "n_epochs",
    "gamma",
    "gae_lambda",
    "clip_range",
    "ent_coef",
    "vf_coef",
    "max_grad_norm",
)
rate = hp["learning_rate"]
model = PPO(
    "MlpPolicy",
    env,
    learning_rate=lambda left: rate["end"] + (rate["start"] - rate["end"]) * max(left, 0),
    policy_kwargs={"net_arch": hp["net_arch"]},
    seed=job["seed"],
    device="cpu",
    **{name: hp[name] for name in same},
)
start = time.perf_counter()
model.learn(job["total_steps"])
print(time.perf_counter() - start)
