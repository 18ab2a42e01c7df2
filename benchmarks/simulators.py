"""Remote simulators: steps a second while the job learns, and what the JavaScript example reaches.

The simulator has one core and the whole server the other.
"""

import os
import subprocess
import time

import gymnasium

from benchmarks import rig
from pgengine_client import Client


def gymnasium_row(client: Client, copies: int, total_steps: int) -> tuple[object, ...]:
    envs, began = gymnasium.make_vec("CartPole-v1", copies), time.perf_counter()
    job = client.simulate(envs, "ppo", total_steps=total_steps, seed=0)
    return row(client, f"Python, batches of {copies}", job["id"], time.perf_counter() - began)


def node_row(client: Client) -> tuple[object, ...]:
    command, began = ["node", rig.HERE.parent / "examples/cartpole_simulator.mjs"], time.perf_counter()
    job_id = subprocess.check_output(command, env=os.environ | {"PGENGINE_URL": client.url}, text=True).split()[0]
    return row(client, "Node, batches of 32", job_id, time.perf_counter() - began)


def row(client: Client, name: str, job_id: str, seconds: float) -> tuple[object, ...]:
    job, played = client.job(job_id), client.record(job_id, "CartPole-v1", total_steps=50_000, deterministic=False)
    returns = job["evaluation"]["mean_return"], client.curves(played["id"], "rollout/ep_rew_mean")[-1]["value"]
    return name, f"{job['steps']:,}", f"{job['steps'] / seconds:,.0f}", *(f"{each:.0f}" for each in returns)


def rows(client: Client):
    for copies, total_steps in ((1, 4096), (16, 50_000), (128, 300_000), (1024, 1_000_000)):
        yield gymnasium_row(client, copies, total_steps)
    for _ in range(3):
        yield node_row(client)


if __name__ == "__main__":
    with rig.server() as server:
        rig.table(["Simulator", "Steps", "Steps a second", "Reported return", "Return in Gymnasium"], rows(server))
