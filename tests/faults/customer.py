"""Writes to whichever API is up, remembers what was acknowledged, and checks at the end that all of it is there."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.server.calls import OBSERVATION, TINY, ok
from tests.server.harness import wait_for

_SEEDS = 8


class Customer:
    def __init__(self, urls, seed):
        self._urls, self._random = urls, random.Random(seed)
        self._http = httpx.Client(timeout=120, trust_env=False)
        self._stop, self._thread = threading.Event(), ThreadPoolExecutor(1)
        self.wanted = 0
        """How many jobs it is to have submitted by now."""
        self.jobs, self.cancels, self.datasets, self.rewards, self.promotions = [], [], {}, {}, {}
        self.retries = 0

    def call(self, method, path, **options):
        """The first answer that is not 503."""

        def attempt():
            try:
                response = self._http.request(method, f"{random.choice(self._urls)}/v1{path}", **options)
                if response.status_code != 503:
                    return [response]
            except httpx.TransportError:
                pass
            self.retries += 1
            time.sleep(0.2)
            return None

        return wait_for(attempt)[0]

    def begin(self):
        first = self._submit()
        wait_for(lambda: ok(self.call("GET", f"/jobs/{first}", params={"wait": 10}))["status"] == "succeeded")
        self._policies = [each["id"] for each in ok(self.call("GET", f"/jobs/{first}/checkpoints"))["data"]]
        ok(self.call("POST", "/deployments", json={"name": "shop", "policy": first, "logging": {}}), 201)
        self._writing = self._thread.submit(self._write)

    def finish(self):
        wait_for(lambda: self._writing.done() or len(self.jobs) >= self.wanted)
        self._stop.set()
        self._writing.result()

    def close(self):
        self._stop.set()
        self._thread.shutdown(wait=False)
        self._http.close()

    def check(self):
        for job_id in self.cancels:
            assert ok(self.call("GET", f"/jobs/{job_id}"))["status"] == "cancelled"
        for dataset_id, value in self.datasets.items():
            file = self.call("GET", f"/datasets/{dataset_id}/file", params={"format": "csv"})
            assert str(value) in file.text, file.text
        for decision_id, reward in self.rewards.items():
            decision = ok(self.call("GET", f"/deployments/shop/decisions/{decision_id}"))
            assert [each["reward"] for each in decision["rewards"]] == [reward]
        changes = ok(self.call("GET", "/deployments/shop/history", params={"limit": 1000}))["data"]
        assert self.promotions.items() <= {(each["version"], each["policy_id"]) for each in changes}

    def _write(self):
        while not self._stop.wait(0.3):
            while len(self.jobs) < self.wanted and not self._stop.is_set():
                job_id = self._submit()
                if len(self.jobs) % 10 == 5:
                    self._cancel(job_id)
            self._random.choice([self._upload, self._decide, self._decide, self._promote])()

    def _submit(self):
        request = TINY | {"seed": self._random.randrange(_SEEDS)}
        key = {"Idempotency-Key": str(len(self.jobs))}
        self.jobs.append(ok(self.call("POST", "/jobs", json=request, headers=key), 201)["id"])
        return self.jobs[-1]

    def _cancel(self, job_id):
        response = self.call("POST", f"/jobs/{job_id}/cancel")
        if response.status_code != 409:  # it was quicker
            self.cancels.append(ok(response)["id"])

    def _upload(self):
        value = self._random.randrange(1000, 9999) + 0.5
        file = f"obs_0,action\n{value},0\n0.25,1\n"
        self.datasets[ok(self.call("POST", "/datasets", content=file), 201)["id"]] = value

    def _decide(self):
        decision_id = ok(self.call("POST", "/policies/shop/act", json={"observation": OBSERVATION}))["decision_id"]
        reward = {"decision_id": decision_id, "reward": self._random.randrange(100)}
        assert ok(self.call("POST", "/deployments/shop/rewards", json=reward)) == {"status": "counted"}
        self.rewards[decision_id] = reward["reward"]

    def _promote(self):
        policy = self._random.choice(self._policies)
        self.promotions[ok(self.call("POST", "/deployments/shop/promote", json={"policy": policy}))["version"]] = policy
