"""One plain update, to compare with the gradient of a paper's loss."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from pgengine.kernels.distributions import SAMPLE
from pgengine.trainer import Trainer
from tests.engine.probes import probe, quick_spec

PLAIN = {"optimizer": "sgd", "learning_rate": 1.0, "max_grad_norm": None, "net_arch": [7, 5], "gamma": 0.9}


action_spaces = pytest.mark.parametrize(
    "actions", [spaces.Discrete(3), spaces.Box(-1, 1, (2,))], ids=["discrete", "box"]
)


def collected(algorithm, actions, **hyperparameters):
    environment = probe(
        lambda observation, action: float(observation[0] * np.sum(action) + 1),
        actions,
        spaces.Box(-9, 9, (3,)),
        lambda rng: rng.standard_normal(3, np.float32),
        length=5,
    )
    trainer = Trainer(quick_spec({"id": environment, "max_episode_steps": 9}, algorithm, **PLAIN | hyperparameters))
    return trainer.algorithm, trainer.collector.collect(SAMPLE)


def change(weights, before):
    return {name: array - before[name].detach().numpy() for name, array in weights.state_dict().items()}


def standardised(advantages):
    advantages = torch.tensor(advantages).double()
    return (advantages - advantages.mean()) / advantages.std()
