"""What each release wrote still opens, serves and resumes. `make.py` adds a release's folder."""

import json
import lzma
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from pgengine_client import ApiError, Client
from pgengine_server.store import backups, checkpoints, datasets, jobs
from tests.server.harness import deployment, wait_for
from tests.server.runs import outcome
from tests.server.test_backups import contents

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def expected(release):
    return json.loads((release / "expected.json").read_text())


def unpack(release, folder):
    folder.mkdir(exist_ok=True)
    (folder / "pgengine.db").write_bytes(lzma.decompress((release / "pgengine.db.xz").read_bytes()))
    return folder / "pgengine.db"


@pytest.fixture(scope="module")
def site(release, tmp_path_factory):
    with deployment("embedded", tmp_path_factory.mktemp("released"), inference_timeout_seconds=200) as made:
        unpack(release, made.settings.data_dir)
        made.url = made.serve().url
        yield made


@pytest.fixture(scope="module")
def client(site, expected):
    with Client(site.url, expected["key"]) as made:
        yield made


def check_answer(client, policy, job):
    answer = (client.generate if "prompt" in job["query"] else client.act_batch)(policy, **job["query"])
    for name, value in job["answer"].items():
        np.testing.assert_allclose(answer[name], value, atol=1e-4)  # another CPU rounds otherwise


def test_this_release_has_its_fixtures():
    assert version("pgengine") in [folder.name for folder in RELEASES]


def test_its_policies_answer_as_they_did_from_the_database_and_from_files(client, release, expected):
    for job in expected["jobs"].values():
        check_answer(client, job["policy_id"], job)
    for name in ("on_policy", "replay", "recurrent"):
        check_answer(client, client.upload_policy(release / f"{name}.safetensors")["id"], expected["jobs"][name])


def test_its_other_resources_are_there(client, site, expected, tmp_path):
    with pytest.raises(ApiError, match="key"):
        list(Client(site.url, "not its key").jobs())
    assert client.experiment(expected["experiment"]["id"])["result"]["scores"] == expected["experiment"]["scores"]
    assert client.download_dataset(expected["dataset"], tmp_path / "rows.jsonl").read_text().count('"reward"') == 50
    rewards = {each["id"]: each["reward"] for each in client.decisions("balancer")}
    assert rewards == dict.fromkeys(expected["decisions"], 1.5)
    assert client.log_dataset("balancer")["rows"] == len(rewards)
    assert client.reward("balancer", client.act("balancer", [0, 0, 0, 0])["decision_id"], 1) in ("counted", "late")


@pytest.fixture(scope="module")
def resumed(client, expected):
    """Each job's curves before it went on."""
    before = {name: client.curves(job["id"]) for name, job in expected["jobs"].items()}
    for job in expected["jobs"].values():
        assert client.job(job["id"])["status"] == "paused"
        client.resume(job["id"])
        assert (ended := client.wait(job["id"]))["status"] == "succeeded", ended["error"]
    return before


def test_its_paused_jobs_go_on_from_where_they_were(client, expected, resumed):
    for name, job in expected["jobs"].items():
        points, events = client.curves(job["id"]), list(client.events(job["id"]))
        assert [point for point in points if point["step"] <= job["steps"]] == resumed[name]
        assert points[-1]["step"] >= job["steps"] + 128
        assert "rewind" not in {event.type for event in events}
        streamed = [point for event in events for point in event.data.get("points", ())]
        assert sorted(streamed, key=lambda point: (point["step"], point["name"])) == points


def test_moved_to_postgresql_it_has_every_row_and_resumes_to_the_same_weights(
    release, site, expected, resumed, tmp_path
):
    file = unpack(release, tmp_path)
    with deployment("embedded", tmp_path) as copy, deployment("postgres", tmp_path) as moved:
        for target in (copy, moved):
            backups.restore(target.settings, file)
        assert contents(moved.db) == contents(copy.db)
        quick = [expected["jobs"][name]["id"] for name in ("on_policy", "replay")]  # the others would load torch again
        for job_id in quick:
            jobs.resume(moved.db, job_id)
        spare = datasets.create(moved.db, b"rows", {}, None)
        moved.worker(keep_datasets_days=1e-9)  # which shows, too, that a real worker tidies up
        wait_for(lambda: spare not in datasets.page(moved.db).data)
        for job_id in quick:
            assert moved.finished(job_id).status == "succeeded"
            assert outcome(moved, job_id) == outcome(site, job_id)
        assert checkpoints.resolve(moved.db, "balancer").id == expected["jobs"]["on_policy"]["policy_id"]
