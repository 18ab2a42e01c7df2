"""Train on a running server, then balance the pole in Gymnasium with its answers."""

import gymnasium

from pgengine_client import Client

with Client() as client, gymnasium.make("CartPole-v1") as env:
    job = client.train("CartPole-v1", "ppo", seed=0)
    observation, _ = env.reset(seed=0)
    steps, terminated, truncated = 0, False, False
    while not (terminated or truncated):
        action = client.act(job["id"], observation)["action"]
        observation, _, terminated, truncated, _ = env.step(action)
        steps += 1
    print(f"The pole stayed up for {steps} of 500 steps.")
