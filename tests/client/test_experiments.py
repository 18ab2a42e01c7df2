"""Experiments and metrics, from the client and the command to real workers."""

import json

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from pgengine_client import ApiError, ExperimentFailed
from tests.client.commands import refusal, run
from tests.client.conftest import KEY
from tests.server.calls import ENDLESS, OBSERVATION, TINY
from tests.server.harness import wait_for

JOB = TINY | {"seed": None}
RATE = {"learning_rate": {"type": "float", "low": 1e-4, "high": 1e-2, "log": True}}

pytestmark = pytest.mark.usefixtures("client")


def scrape(site):
    text = httpx.get(f"{site.url}/metrics", headers={"Authorization": f"Bearer {KEY}"}, trust_env=False).text
    assert "job_" not in text
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name.removeprefix("pgengine_"), *sample.labels.values()): sample.value for sample in samples}


def test_a_trial_is_the_job_with_its_seed(client, job):
    experiment = client.run_experiment(JOB, seeds=5, seed=0)
    assert experiment["result"]["scores"][0] == job["evaluation"]["score"]
    assert client.compare(experiment["id"], [trial["job_id"] for trial in experiment["trials"]])["difference"] == 0
    assert "within noise" in run("compare", experiment["id"], experiment["id"])
    assert experiment["id"] in run("experiments", "list")
    run("experiments", "delete", experiment["id"])
    assert "no experiment" in refusal("experiments", "show", experiment["id"])


def test_a_search_from_a_file_and_options(client, tmp_path):
    (tmp_path / "search.json").write_text(json.dumps({"job": JOB, "search": {"space": RATE, "trials": 50}}))
    options = "--trials", 3, "--seeds", 2, "--search", "gamma=0.9:1", "--search", "activation_fn=[tanh, relu]"
    printed = run("experiments", "run", "-f", tmp_path / "search.json", *options, "-s", "n_epochs=2")
    experiment = next(client.experiments())
    assert set(experiment["winner"]["hyperparameters"]) == {"learning_rate", "gamma", "activation_fn"}
    assert experiment["job"]["hyperparameters"] == JOB["hyperparameters"] | {"n_epochs": 2}
    assert printed.count("succeeded") == 5
    assert "An interval needs at least 5 runs" in printed
    assert "LOW:HIGH" in refusal("experiments", "run", "CartPole-v1", "ppo", "--search", "gamma=0.9")
    assert "'gamma'" in refusal("experiments", "run", "CartPole-v1", "ppo", "--search", "gama=0:1")


def test_a_search_keeps_the_policy_that_it_starts_from(client):
    source = client.train(**TINY)
    request = {"job": ENDLESS | {"seed": None, "init_from": source["id"]}, "search": {"space": RATE}}
    experiment = client.create_experiment(request)
    with pytest.raises(ApiError, match=experiment["id"]):
        client.delete(source["id"])
    client.cancel(experiment["trials"][0]["job_id"])
    second = wait_for(lambda: client.experiment(experiment["id"])["trials"][1:])[0]
    assert client.job(second["job_id"])["init_from"] == source["policy_id"]
    with pytest.raises(TimeoutError):
        client.wait_for_experiment(experiment["id"], 0)
    assert "cancelled" in run("experiments", "cancel", experiment["id"])
    client.delete(source["id"])


def test_a_search_outlives_its_dataset(client, job):
    dataset = client.record(job["id"], total_steps=200)["dataset_id"]
    imitation = {"algorithm": "mle", "dataset": dataset, "total_steps": 512}
    experiment = client.create_experiment({"job": imitation, "search": {"space": RATE, "trials": 2}, "seeds": 1})
    client.delete_dataset(dataset)
    experiment = client.wait_for_experiment(experiment["id"])
    assert (experiment["status"], experiment["result"]["metric"]) == ("succeeded", "log_likelihood")
    with pytest.raises(ApiError, match="scored by"):
        client.compare(experiment["id"], job["id"])


def test_a_failure_is_raised(client):
    with pytest.raises(ExperimentFailed, match=r"no seed succeeded; trial 0: .*NaN"):
        client.run_experiment(JOB | {"environment": "Diverging-v0"}, seeds=1)


def test_metrics(site, client, job):
    assert httpx.get(f"{site.url}/metrics", trust_env=False).status_code == 401
    before, another = scrape(site), client.train(**TINY)
    client.act(job["id"], OBSERVATION)
    wait_for(lambda: scrape(site)["steps_total",] >= before["steps_total",] + another["steps"])
    after = scrape(site)
    assert after["jobs", "succeeded"] == len(list(client.jobs(status="succeeded")))
    assert after["query_seconds_count",] == after["query_seconds_bucket", "+Inf"] == before["query_seconds_count",] + 1
    assert after["workers", "training"] == 1
    client.delete(another["id"])
    assert scrape(site)["steps_total",] >= after["steps_total",]
