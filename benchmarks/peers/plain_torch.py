"""REINFORCE and actor-critic as one writes them by hand: Gymnasium, and torch with one batched update at a time."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

GAMMA, LAMBDA = 0.99, 0.9


def plain_torch(load: dict[str, Any]) -> Callable[[], int]:
    torch.set_num_threads(1)
    (first, second), episodic = load["hidden"], load["algorithm"] != "actor_critic"
    actor, critic = (
        nn.Sequential(nn.Linear(4, first), nn.Tanh(), nn.Linear(first, second), nn.Tanh(), nn.Linear(second, outputs))
        for outputs in (2, 1)
    )
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=1e-3)
    envs = [gymnasium.make(load["env"]) for _ in range(1 if episodic else load["n_envs"])]
    current = [env.reset(seed=seed)[0] for seed, env in enumerate(envs)]

    def step() -> tuple[Any, ...]:
        seen = torch.from_numpy(np.stack(current))
        with torch.no_grad():
            actions = torch.multinomial(actor(seen).softmax(1), 1)[:, 0]
        rewards, ended = np.zeros((2, len(envs)), np.float32)
        for n, (env, action) in enumerate(zip(envs, actions.tolist(), strict=True)):
            observation, rewards[n], terminated, truncated, _ = env.step(action)
            ended[n] = terminated or truncated
            current[n] = env.reset()[0] if ended[n] else observation
        return seen, actions, rewards, ended

    def update() -> int:
        steps, episodes = [], 0
        while episodes < load["n_envs"] if episodic else len(steps) < load["n_steps"]:
            steps.append(step())
            episodes += steps[-1][3][0]
        seen, actions, rewards, ended = zip(*steps, strict=True)
        seen = torch.stack([*seen, torch.from_numpy(np.stack(current))])
        values = torch.zeros(seen.shape[:2]) if load["algorithm"] == "reinforce" else critic(seen)[..., 0]
        fixed, advantages = values.detach().numpy(), np.zeros(values.shape, np.float32)
        for t in reversed(range(len(steps))):
            onward = fixed[t + 1] + (1 if episodic else LAMBDA) * advantages[t + 1]
            advantages[t] = rewards[t] + GAMMA * (1 - ended[t]) * onward - fixed[t]
        weights = torch.from_numpy(advantages[:-1])
        log_probs = Categorical(logits=actor(seen[:-1])).log_prob(torch.stack(actions))
        value_loss = (weights + values[:-1].detach() - values[:-1]).square().mean()
        optimizer.zero_grad()
        (value_loss - (log_probs * (weights - weights.mean()) / weights.std()).mean()).backward()
        optimizer.step()
        return weights.numel()

    return update
