import json
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pgengine_client import ApiError, Client
from tests.client.commands import refusal, run
from tests.client.conftest import KEY
from tests.server.calls import OBSERVATION
from tests.server.harness import ROOT, wait_for


def test_the_shop_goes_from_uniform_to_within_a_twentieth_of_the_best(client):
    output = subprocess.check_output([sys.executable, ROOT / "examples/shop.py"], text=True)
    start, end = map(float, re.findall(r"([\d.]+)% of the best", output))
    assert start < 60
    assert end > 95, output


def test_a_switch_reaches_another_process_within_a_second_and_a_kill_loses_nothing(site, client, job):
    policies, other, stop = [each["id"] for each in client.checkpoints(job["id"])], site.api(), threading.Event()
    client.deploy("busy", policies[0], logging={})
    answers, switches = [], [(0, 0, policies[0])]

    def load(url):
        with Client(url, KEY, patience=0) as own:
            while not stop.wait(0.01):
                began, answer = time.monotonic(), own.act("busy", OBSERVATION)
                assert own.reward("busy", answer["decision_id"], 1) == "counted"
                answers.append((began, url, answer))

    def settled():
        late = (url == other.url and began > switches[-1][1] + 1 for began, url, _ in answers)
        return any(late) or any(each.done() for each in loads)

    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load, url) for url in (site.url, other.url) * 2]
        for switch in (lambda: client.promote("busy", policies[1]), lambda: client.rollback("busy")):
            wait_for(settled)
            asked, policy = time.monotonic(), switch()["policy_id"]
            switches.append((asked, time.monotonic(), policy))
        wait_for(settled)
        stop.set()
    other.kill()
    for each in loads:
        each.result()
    for (_, made, policy), (until, *_) in zip(switches, [*switches[1:], (time.monotonic(),)], strict=True):
        assert {answer["policy_id"] for began, _, answer in answers if made + 1 < began < until} == {policy}
    logged = {each["id"]: each["reward"] for each in client.decisions("busy")}
    assert logged == {answer["decision_id"]: 1 for *_, answer in answers}
    with pytest.raises(ApiError, match="deployment 'busy'"):
        client.delete(job["id"])
    client.delete_deployment("busy", discard_log=True)


def test_the_commands_run_the_loop(client, tmp_path):
    spaces = "--observation-space", "{type: discrete, n: 2}", "--action-space", "{type: discrete, n: 2}"
    assert run("deploy", "doors", *spaces, "-s", "reward_wait_seconds=0.001").strip().endswith("/v1/policies/doors")

    def settled_dataset():
        answer = client.act_batch("doors", [0, 1] * 200)
        time.sleep(0.002)
        paid = [
            {"decision_id": id_, "reward": action}
            for id_, action in zip(answer["decision_ids"], answer["actions"], strict=True)
        ]
        assert set(client.reward_batch("doors", paid)) == {"late"}
        return run("deployments", "dataset", "doors", "--late-rewards").strip()

    first = settled_dataset()
    assert (
        client.download_dataset(first, tmp_path / "log.csv")
        .read_text()
        .startswith("observation,action,reward,propensity,")
    )
    candidate = run("train", "offline_pg", "--dataset", first, "--init-from", "doors", "--steps", 20_000).strip()
    assert "was trained on" in refusal("estimate", candidate, first)
    assert "(400 left out)" in run("estimate", candidate, second := settled_dataset())
    assert json.loads(run("estimate", candidate, second, "--greedy", "--json"))["self_normalised"]["value"] == 1

    run("deployments", "trial", "doors", candidate, "--share", 0.2)
    assert "(20%)" in run("deployments", "list")
    run("deployments", "end-trial", "doors")
    run("promote", "doors", candidate, "--note", "twice as good")
    run("deployments", "configure", "doors", "-s", "reward_wait_seconds=600")
    decision = json.loads(run("act", "doors", 0, "--episode", "a visit"))["decision_id"]
    assert run("reward", "doors", decision, -1) == "counted\n"
    assert json.loads(run("deployments", "decisions", "doors", "--limit", 1)) == [client.decision("doors", decision)]
    assert run("deployments", "summary", "doors").split()[-6:-1] == ["all", "801", "800", "0", "800"]
    run("rollback", "doors")
    assert "twice as good" in run("deployments", "history", "doors")
    assert json.loads(run("deployments", "history", "doors", "--json")) == list(client.deployment_history("doors"))
    assert json.loads(run("deployments", "summary", "doors", "--json"))["decisions"] == 801
    run("deployments", "trim", "doors", "--before", "9999-01-01T00:00:00Z")
    assert client.log_summary("doors")["decisions"] == 1
    assert "discard_log" in refusal("deployments", "delete", "doors")
    run("deployments", "delete", "doors", "--discard-log")
