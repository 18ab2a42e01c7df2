"""The decision loop: logged queries and rewards per second, the time to a dataset, and the intervals' coverage."""

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator

import numpy as np

from benchmarks import rig
from pgengine_client import Client
from tests.engine import logs

SPACES = {"observation_space": {"type": "box", "shape": [4]}, "action_space": {"type": "discrete", "n": 4}}
OBSERVATION = [0.0, 0.1, 0.0, -0.1]
# Each request rewards another of the decisions, under a key that is new each time round.
_REWARDS = """
local ids, n = {%s}, 0
request = function()
  n = n + 1
  local body = string.format('{"decision_id": "%%s", "reward": 1, "key": "%%d-%s"}', ids[n %% #ids + 1], n)
  return wrk.format("POST", nil, nil, body)
end
"""


def per_second(url: str, script: str, connections: int, seconds: int) -> float:
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as file:
        print(script, file=file, flush=True)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", file.name, url]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(report)
    return float(re.findall(r"Requests/sec:\s+([\d.]+)", report)[0])


def throughput(client: Client, seconds: int) -> Iterator[list[str]]:
    checkpoint = client.deploy("logged", **SPACES)["policy_id"]
    client.deploy("plain", checkpoint)
    ids = ",".join(map(json.dumps, client.act_batch("logged", [OBSERVATION] * 10_000)["decision_ids"]))
    query = (rig.HERE / "act.lua").read_text()
    loads = {
        "Queries to a checkpoint": (f"policies/{checkpoint}/act", lambda _: query),
        "Queries to a deployment": ("policies/plain/act", lambda _: query),
        "Logged queries": ("policies/logged/act", lambda _: query),
        "Rewards": ("deployments/logged/rewards", lambda connections: _REWARDS % (ids, connections)),
    }
    for name, (path, script) in loads.items():
        yield [name, *(f"{per_second(f'{client.url}/v1/{path}', script(n), n, seconds):,.0f}" for n in (1, 64))]


def bulk(client: Client, rows: int) -> list[str]:
    """In batches of 1,000. Every decision gets a reward; those that come late are counted too."""
    name, rng, spent = f"rows-{rows}", np.random.default_rng(0), np.zeros(2)
    client.deploy(name, **SPACES, logging={"reward_wait_seconds": 1})
    for _ in range(rows // 1000):
        observations, began = rng.normal(size=(1000, 4)).round(3), time.perf_counter()
        answer, answered = client.act_batch(name, observations), time.perf_counter()
        paid = zip(answer["decision_ids"], answer["actions"], strict=True)
        client.reward_batch(name, ({"decision_id": id_, "reward": action} for id_, action in paid))
        spent += answered - began, time.perf_counter() - answered
    time.sleep(1)
    marks = [time.perf_counter()]
    dataset = client.log_dataset(name, late_rewards=True)
    marks.append(time.perf_counter())
    client.estimate(name, dataset["id"])
    marks.append(time.perf_counter())
    client.train(None, "offline_pg", dataset=dataset["id"], total_steps=10**6)
    marks.append(time.perf_counter())
    assert dataset["rows"] == rows
    return [f"{rows:,}", *(f"{rate:,.0f}" for rate in rows / spent), *(f"{span:.2f} s" for span in np.diff(marks))]


def coverage(trials: int) -> Iterator[list[str]]:
    """Whole estimate jobs on fresh logs, down to logs that can hardly support one."""
    candidate, rng = logs.random_policy(1, 0.7), np.random.default_rng(0)
    target, other = logs.table(candidate), logs.table(logs.random_policy(2, 0.4))
    greedy, nearly = (np.eye(logs.ACTIONS)[table.argmax(axis=1)] for table in (target, target + 0.9 * other))
    cases = {
        "Uniform log, 1,000 decisions": (other, 1, 1000, 1, {}),
        "Another policy's log, 2,000 decisions": (other, 0.1, 2000, 1, {}),
        "The same, for a greedy candidate": (other, 0.1, 2000, 1, {"deterministic": True}),
        "Greedy log with 5% exploration, 5,000 decisions": (nearly, 0.05, 5000, 1, {"deterministic": True}),
        "3,000 episodes of 3": (other, 0.2, 3000, 3, {}),
        "The same, per decision": (other, 0.2, 3000, 3, {"per": "decision"}),
    }
    for name, (logging, exploration, episodes, horizon, fields) in cases.items():
        draws = (logs.logged(logging, exploration, episodes, horizon, rng) for _ in range(trials))
        results = [logs.estimated(candidate, dataset, seed=seed, **fields) for seed, dataset in enumerate(draws)]
        behaviour, played = logs.explored(logging, exploration), greedy if "deterministic" in fields else target
        moving, steps = (behaviour, horizon) if "per" in fields else (None, 1)
        truths = logs.value(played, horizon, moving) / steps, logs.value(behaviour, horizon) / steps
        size, supported = (
            np.mean([each[field] for each in results]) for field in ("effective_sample_size", "supported")
        )
        yield [
            name,
            f"{size:.0f}",
            *(f"{share:.1%}" for share in (supported, *logs.coverage(results, *truths).values())),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "coverage"])
    parser.add_argument("--seconds", type=int, default=3, help="of each load")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--trials", type=int, default=500)
    options = parser.parse_args()
    if options.part == "coverage":
        estimates = ["IPS", "Self-normalised", "Doubly robust", "Logged", "Improvement"]
        rig.table(["Log", "Effective samples", "Supported", *estimates], coverage(options.trials))
        return
    with rig.server() as client:
        rig.table(["Per second", "1 connection", "64 connections"], throughput(client, options.seconds))
        header = ["Log", "Decisions a second, in batches", "Rewards a second", "To a dataset", "To an estimate"]
        rig.table([*header, "To a million steps of `offline_pg`"], (bulk(client, rows) for rows in options.rows))


if __name__ == "__main__":
    main()
