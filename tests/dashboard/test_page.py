"""The page in Chromium, against a real server. Every test also fails on any error in the console."""

import ast
import csv
import json
import random
import re
import shlex
import zipfile

import numpy as np
import pytest
from playwright.sync_api import expect

from pgengine.presets import PRESETS
from tests.dashboard.visitor import KEY
from tests.server.calls import OBSERVATION, TINY, finish, ok, submit, train
from tests.server.harness import ROOT, wait_for

RETURN = "Return in training"
HOSTILE = ["<img src=x onerror=alert(1)>", "=1+1", '<a href="//x">%{y}</a>&amp;']
SMALL = {f"hyperparameters.{name}": value for name, value in TINY["hyperparameters"].items()}
REMOTE = {
    "type": "remote",
    "observation_space": {"type": "box", "shape": [4]},
    "action_space": {"type": "discrete", "n": 2},
}


def job_of(http, job_id):
    return ok(http.get(f"/v1/jobs/{job_id}"))


def curve(http, job_id):
    return ok(http.get(f"/v1/jobs/{job_id}/curves", params={"name": "rollout/ep_rew_mean"}))["data"]


def grow(http, job_id, total_steps):
    ok(http.post(f"/v1/jobs/{job_id}/resume", json={"total_steps": total_steps}))
    assert finish(http, job_id)["status"] == "succeeded"
    return curve(http, job_id)


def delete(user, http, section, item):
    user.open(f"{section}/{item}")
    user.press("Delete")
    user.sees("This cannot be undone", "dialog")
    user.press("Delete")
    user.page.wait_for_url(f"**/#/{section}")
    assert http.get(f"/v1/{section}/{item}").status_code == 404


@pytest.fixture(scope="module")
def trained(http):
    return train(http)


def test_an_empty_server_offers_a_first_job_and_loads_no_chart_library_for_it(user):
    user.open("jobs")
    assert not any("plotly.min" in url for url in user.requests)
    user.press("Train PPO on CartPole")
    user.arrives("jobs/job_")
    user.sees("Succeeded")
    assert all(url.startswith(user.url) for url in user.requests)


@pytest.mark.parametrize("keyed", [False, True], ids=["without a key", "with a key"])
def test_submit_a_job_watch_it_grow_query_it_and_compare(keyed, request, http, trained):
    user = request.getfixturevalue("stranger" if keyed else "user")
    page = user.page
    if keyed:
        page.goto(f"{user.url}/#/new")
        user.fill({"key": KEY})
        page.keyboard.press("Enter")
    user.open("new")
    tuned = PRESETS["CartPole-v1", "ppo"].hyperparameters
    assert user.field("hyperparameters.n_envs").get_attribute("placeholder") == str(tuned["n_envs"])
    user.fill(SMALL | {"name": f"keyed {keyed}", "total_steps": "1,024", "hyperparameters.gamma": 0.9})
    user.press("Start the job")
    job_id = user.arrives("jobs/job_")

    assert finish(http, job_id)["hyperparameters"]["gamma"] == 0.9
    before = curve(http, job_id)
    wait_for(lambda: user.traces(RETURN)[0]["y"] == [point["value"] for point in before])
    after = grow(http, job_id, 2048)
    assert len(after) > len(before) > 0
    wait_for(lambda: user.traces(RETURN)[0]["y"] == [point["value"] for point in after])

    user.press("Try the policy", "link")
    user.fill({"observation": "0.5, 1, -0.2, 2"})
    user.press("Ask")
    answer = ok(http.post(f"/v1/policies/{job_id}/act", json={"observation": [0.5, 1, -0.2, 2]}))
    expect(page.locator(".bars .right")).to_have_text([f"{share:.1%}" for share in answer["probabilities"]])
    assert KEY not in page.content()
    assert user.download("Download", ".safetensors").read_bytes() == http.get(f"/v1/policies/{job_id}/file").content

    user.press("Jobs", "link")
    for each in (job_id, trained["id"]):
        page.get_by_role("row").filter(has_text=each).get_by_role("checkbox").check()
    user.press("Compare", "link")
    user.sees("What differs")
    differing = page.get_by_role("columnheader").all_text_contents()
    assert "gamma" in differing
    assert "n_steps" not in differing
    assert [trace["x"][-1] for trace in user.traces(RETURN)] == [2048, 512]
    assert not any(KEY in url for url in user.requests)


def test_a_wrong_key_is_asked_for_again(stranger):
    stranger.page.goto(stranger.url)
    with stranger.refused(401):
        stranger.fill({"key": "wrong"})
        stranger.press("Sign in")
        stranger.sees("The server refused that key")
        stranger.page.wait_for_load_state("networkidle")
    assert stranger.page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_hostile_names_stay_text_in_tables_plots_and_csv(user, http):
    ids = [train(http, TINY | {"name": name, "seed": seed})["id"] for seed, name in enumerate(HOSTILE)]
    user.open("jobs")
    for name in HOSTILE:
        expect(user.page.get_by_role("link", name=name, exact=True)).to_be_visible()
    user.open(f"jobs/{ids[0]}/settings")
    expect(user.page.locator("h1")).to_have_text(HOSTILE[0])

    user.open("compare?seeds=apart&job=" + "&job=".join(ids))
    plot = user.plot(RETURN)
    plot.locator(".nsewdrag").hover(force=True)
    labels = plot.locator(".hoverlayer .legendtext")
    expect(labels).to_have_count(len(HOSTILE))
    assert [text.rpartition(" : ")[0] for text in labels.all_text_contents()] == HOSTILE
    assert user.page.locator("main img, .plot a").count() == 0

    with user.download("CSV", ".csv").open(newline="") as file:
        assert {row["job_name"] for row in csv.DictReader(file)} == {HOSTILE[0], "'=1+1", HOSTILE[2]}
    with zipfile.ZipFile(user.download("TensorBoard", ".zip")) as archive:
        assert {name.rpartition(".")[2] for name in archive.namelist()} == set(ids)


def test_the_list_is_live_and_keeps_its_search_and_order_in_the_url(user, http):
    user.open("jobs")
    user.page.keyboard.press("/")
    user.page.keyboard.type("needle")
    user.sees("No job matches")
    ids = [train(http, TINY | {"name": f"needle {letter}"})["id"] for letter in "ab"]
    names = user.page.locator("td.name a")
    expect(names).to_have_text(["needle b", "needle a"])
    expect(user.page.locator(".sparkline")).to_have_count(2)
    user.page.get_by_role("button", name="Name").press("Enter")
    expect(names).to_have_text(["needle a", "needle b"])

    address = user.page.url.partition("#/")[2]
    user.open("datasets")
    user.open(address)
    expect(names).to_have_text(["needle a", "needle b"])
    names.last.focus()
    http.delete(f"/v1/jobs/{ids[0]}")
    expect(names).to_have_text(["needle b"])
    expect(names).to_be_focused()


def test_a_fault_shows_beside_its_field_even_if_that_was_folded_away(user):
    user.open("new")
    user.page.get_by_text("More hyperparameters").click()
    user.fill({"hyperparameters.clip_obs": -1})
    user.page.get_by_text("More hyperparameters").click()
    with user.refused(422):
        user.press("Start the job")
        expect(user.field("hyperparameters.clip_obs")).to_be_focused()
    expect(user.field("hyperparameters.clip_obs")).to_have_accessible_description(re.compile("greater than 0"))


@pytest.mark.parametrize(
    "changes",
    [
        {"environment": {"id": "Pendulum-v1", "kwargs": {"g": 3.7}, "max_episode_steps": 30}, "seed": 2**63 - 1},
        {"hyperparameters": {"max_grad_norm": None, "n_envs": 1, "n_steps": 64, "batch_size": 64}},
        {"environment": REMOTE, "algorithm": "a2c", "hyperparameters": {"n_steps": 5}},
    ],
    ids=["kwargs and the longest seed", "a null, a schedule and a default that the preset overrides", "remote"],
)
def test_a_clone_has_the_same_settings_and_its_snippets_are_the_request(changes, user, http):
    original = ok(http.post("/v1/jobs", json=TINY | changes | {"name": 'it\'s "$HOME" [1,\\2]'}), 201)
    http.post(f"/v1/jobs/{original['id']}/cancel")
    user.open(f"new?clone={original['id']}")
    command = shlex.split(user.page.locator("pre").text_content().replace("\\\n", ""))
    user.press("Python")
    call = ast.parse(user.page.locator("pre").text_content()).body[-1].value
    with user.page.expect_request("**/v1/jobs") as sent:
        user.press("Start the job")
    assert sent.value.post_data_json == json.loads(command[-1]) == ast.literal_eval(call.args[0])

    copy = job_of(http, user.arrives("jobs/job_"))
    http.post(f"/v1/jobs/{copy['id']}/cancel")
    for name in ("environment", "algorithm", "hyperparameters", "seed", "total_steps", "eval_freq", "log_freq"):
        assert copy[name] == original[name], name


def test_a_remote_job_shows_how_to_connect_and_is_steered(user, http):
    job_id = submit(http, {"environment": REMOTE, "algorithm": "ppo"})
    user.open(f"jobs/{job_id}/simulators")
    user.sees("None has connected")
    user.press("curl")
    command = shlex.split(user.page.locator("pre").text_content().replace("\\\n", ""), comments=True)
    assert ok(http.post(command[1], content=command[3]))["action"] in (0, 1)
    user.sees("Last seen")

    user.open(f"jobs/{job_id}/events")
    for verb, status in [("Pause", "Paused"), ("Resume", "Running"), ("Cancel", "Cancelled")]:
        user.press(verb)
        user.sees(status, "tbody tr:first-child")
    delete(user, http, "jobs", job_id)


def test_a_failure_is_explained(user, http):
    wild = {"learning_rate": 1e12, "optimizer": "sgd", "max_grad_norm": None}
    job = finish(
        http, submit(http, TINY | {"environment": "Pendulum-v1", "hyperparameters": wild, "total_steps": 9000})
    )
    assert job["error"]["code"] == "diverged"
    user.open(f"jobs/{job['id']}/checkpoints")
    user.sees("What to try: Lower learning_rate", ".notice.bad")


def test_a_drag_zooms_and_the_url_brings_back_the_same_plot(user, http, trained):
    user.open(f"jobs/{trained['id']}")
    area = user.plot(RETURN).locator(".nsewdrag")
    area.drag_to(area, source_position={"x": 60, "y": 50}, target_position={"x": 200, "y": 50}, force=True)
    user.page.wait_for_url("**to=*")
    low, high = map(int, re.search(r"from=(\d+)&to=(\d+)", user.page.url).groups())
    everything = [point["step"] for point in curve(http, trained["id"])]
    inside = [step for step in everything if low <= step <= high]
    assert 0 < len(inside) < len(everything)
    wait_for(lambda: user.traces(RETURN)[0]["x"] == inside)

    user.open(f"jobs/{trained['id']}?from={low}&to={high}&smoothing=0.5")
    raw, smoothed = user.traces(RETURN)
    assert raw["x"] == inside
    assert smoothed["y"][1] == pytest.approx((raw["y"][0] / 2 + raw["y"][1]) / 1.5)
    user.press("Reset zoom")
    wait_for(lambda: user.traces(RETURN)[0]["x"] == everything)


def test_a_search_is_launched_and_its_seeds_make_a_band(user, http):
    user.open("new?runs=search")
    user.fill(SMALL | {"total_steps": 256, "seeds": 3, "search.trials": 2})
    user.press("Start the experiment")
    experiment = ok(http.get(f"/v1/experiments/{user.arrives('experiments/exp_')}", params={"wait": 110}))
    user.sees(f"Trial {experiment['winner']['trial']} won the search")
    searched = [trial["hyperparameters"]["learning_rate"] for trial in experiment["trials"][:2]]
    wait_for(lambda: user.traces("Score by learning_rate")[0]["x"] == searched)

    user.open(f"compare?experiment={experiment['id']}")
    ends = [curve(http, trial["job_id"])[-1]["value"] for trial in experiment["trials"][2:]]
    assert [trace["y"][-1] for trace in user.traces(RETURN)] == pytest.approx([min(ends), max(ends), np.mean(ends)])
    expect(user.page.locator("td.label")).to_have_text(["ppo on CartPole-v1"])
    user.open("jobs")
    expect(user.page.locator("td.name a").first).to_have_text("ppo on CartPole-v1 #4")
    delete(user, http, "experiments", experiment["id"])


def test_a_finite_problem_is_analysed_tabulated_and_played(user, http):
    corridor = "pgengine/ShortCorridor-v0"
    job = train(http, {"environment": corridor, "algorithm": "reinforce", "total_steps": 200})
    user.open(f"new?mode=gradient_analysis&policy={job['id']}")
    user.fill({"estimates": 3, "critic_batches": 2, "batch_episodes": 2})
    user.press("Start the job")
    result = finish(http, user.arrives("jobs/job_"))["result"]
    assert user.traces("Variance")[0]["x"] == [each["variance"] for each in result["estimators"]]

    user.open(f"policies/{job['id']}/states")
    best = [float(text.rstrip("%")) / 100 for text in user.page.locator(".cell.good").all_text_contents()]
    assert best == pytest.approx(result["optimum"]["probabilities"][0], abs=1e-3)


def test_fine_tuning_keeps_the_environments_kwargs(user, http):
    job = train(http, TINY | {"environment": {"id": "Pendulum-v1", "kwargs": {"g": 3.0}}, "total_steps": 64})
    user.open(f"policies/{job['id']}")
    user.press("Fine-tune it", "link")
    user.sees("Start the job")
    request = json.loads(shlex.split(user.page.locator("pre").text_content().replace("\\\n", ""))[-1])
    assert request["environment"]["kwargs"] == {"g": 3.0}


def test_an_episode_is_replayed(user, trained):
    user.open(f"policies/{trained['id']}/play")
    user.fill({"max_steps": 3})
    user.press("Play an episode")
    user.sees("1 of 3")
    user.page.get_by_role("slider", name="Step").press("End")
    user.sees("3 of 3")
    assert user.page.get_by_alt_text("The environment").evaluate(
        "image => image.decode().then(() => image.naturalWidth)"
    )


def test_a_dataset_is_uploaded_shown_and_imitated(user, http):
    rows = "".join(f"{number / 40},{number % 2}\n" for number in range(40))
    user.open("datasets")
    user.press("Upload a dataset")
    user.field("file").set_input_files(
        {"name": "a&b.csv", "mimeType": "text/csv", "buffer": f"obs_0,action\n{rows}".encode()}
    )
    user.press("Upload")
    dataset_id = user.arrives("datasets/data_")
    user.sees("a&b.csv", "h1")
    user.sees("0.025", "tbody tr:nth-child(2)")
    expect(user.page.locator("tbody tr")).to_have_count(10)
    for label, kind in [("CSV", "csv"), ("JSON Lines", "jsonl")]:
        sent = http.get(f"/v1/datasets/{dataset_id}/file", params={"format": kind}).content
        assert user.download(label, f"{dataset_id}.{kind}").read_bytes() == sent
    user.press("Train on it", "link")
    user.fill({"total_steps": 64})
    user.press("Start the job")
    job = finish(http, user.arrives("jobs/job_"))
    assert (job["status"], job["algorithm"], job["dataset"]) == ("succeeded", "mle", dataset_id)
    delete(user, http, "datasets", dataset_id)


def test_a_deployment_is_made_split_promoted_and_rolled_back(user, http, trained):
    def deployed():
        return ok(http.get("/v1/deployments/pole"))

    other = train(http, TINY | {"seed": 1})
    user.open(f"policies/{trained['id']}")
    user.press("Deploy")
    user.fill({"name": "pole"})
    user.field("logging").select_option("Yes")
    user.press("Deploy")
    user.arrives("deployments/pole")
    ok(http.post("/v1/policies/pole/act", json={"observations": [OBSERVATION] * 7}))

    user.press("Split traffic")
    user.fill({"policy": other["id"], "share": 0.25})
    user.press("Start the trial")
    user.sees("7 waiting for a reward")
    user.sees("75%", "tbody tr:first-child")
    user.press("Promote")
    user.fill({"note": HOSTILE[0]})
    user.press("Promote")
    user.sees("Version 3")
    assert (deployed()["policy_id"], deployed()["trial"]) == (other["policy_id"], None)
    user.press("Roll back")
    user.sees("All the traffic goes back", "dialog")
    user.press("Roll back")
    user.sees("Version 4")
    assert deployed()["policy_id"] == trained["policy_id"]
    user.press("History", "link")
    user.sees(HOSTILE[0], "tbody tr:nth-child(2)")


def test_a_log_becomes_a_dataset_on_which_a_policy_is_valued(user, http, trained):
    ok(
        http.post(
            "/v1/deployments", json={"name": "shop", "policy": trained["id"], "logging": {"reward_wait_seconds": 0.01}}
        ),
        201,
    )
    ok(http.post("/v1/policies/shop/act", json={"observations": [OBSERVATION] * 300}))
    wait_for(lambda: ok(http.get("/v1/deployments/shop/summary"))["settled"] == 300)
    user.open("deployments/shop")
    user.press("Make a dataset")
    user.press("Make")
    user.arrives("datasets/data_")
    user.press("Estimate a policy's value", "link")
    user.fill({"policy": trained["id"]})
    user.press("Start the job")
    result = finish(http, user.arrives("jobs/job_"))["result"]
    assert result["decisions"] == 300
    user.sees(f"Effective sample size{result['effective_sample_size']:.4g}")
    delete(user, http, "deployments", "shop")


def test_a_policy_file_goes_out_and_comes_back(user, http, trained):
    user.open(f"policies/{trained['id']}")
    assert user.download("ONNX", ".onnx").read_bytes() == http.get(f"/v1/policies/{trained['id']}/onnx").content
    user.open(f"jobs/{trained['id']}/checkpoints")
    file = user.download("Download", ".safetensors", user.page.get_by_role("row").filter(has_text="Best"))
    assert file.read_bytes() == http.get(f"/v1/policies/{trained['id']}/file").content
    user.open("policies")
    user.press("Upload a policy")
    user.field("file").set_input_files(file)
    user.fill({"name": HOSTILE[0]})
    user.press("Upload")
    uploaded = user.arrives("policies/ckpt_")
    user.sees(HOSTILE[0], "h1")
    expect(user.page.locator(".bars .meter")).to_have_count(2)
    delete(user, http, "policies", uploaded)


def test_a_text_job_is_launched_shows_its_samples_and_takes_a_prompt(user, http):
    prompts = "".join(json.dumps({"prompt": f"{HOSTILE[0]} {number}"}) + "\n" for number in range(20))
    dataset = ok(http.post("/v1/datasets", content=prompts), 201)
    user.open(f"new?mode=text&dataset={dataset['id']}")
    user.page.get_by_label("Add this reward").select_option("length")
    user.press("Add this reward")
    user.page.get_by_text("Lengths and held-out prompts").click()
    model = {"layers": 1, "width": 8, "heads": 1, "vocabulary": 258, "positions": 64}
    user.fill({"environment.model": json.dumps(model), "environment.max_new_tokens": 3, "total_steps": 200})
    user.press("Start the job")
    job = finish(http, user.arrives("jobs/job_"))
    assert job["status"] == "succeeded", job["error"]

    user.press("Samples", "link")
    samples = ok(http.get(f"/v1/jobs/{job['id']}/checkpoints"))["data"][-1]["samples"]
    expect(user.page.locator("tbody td:first-child")).to_have_text([sample["prompt"] for sample in samples])
    rewards = [point["value"] for point in curve(http, job["id"])]
    wait_for(lambda: user.traces("Reward against KL")[0]["y"] == rewards)

    user.press("Try the policy", "link")
    user.fill({"prompt": "say ", "seed": 1})
    user.press("Generate")
    user.sees("log-probability")
    answer = ok(http.post(f"/v1/policies/{job['id']}/generate", json={"prompt": "say ", "seed": 1}))
    assert user.page.locator("output").text_content() == answer["text"]
    with zipfile.ZipFile(user.download("For Transformers", ".zip")) as archive:
        assert "config.json" in archive.namelist()


def test_the_main_views_fit_a_phone(user, trained):
    size = user.page.viewport_size
    user.page.set_viewport_size({"width": 360, "height": 640})
    for place in ("jobs", "new?runs=search", f"jobs/{trained['id']}", f"policies/{trained['id']}", "experiments"):
        user.open(place)
        assert user.page.evaluate("document.documentElement.scrollWidth") <= 360, place
    user.page.set_viewport_size(size)


def test_a_value_written_into_a_field_reads_back_the_same(user):
    rng = random.Random(0)

    def value(depth):
        plain = [rng.uniform(-1, 1) * 10 ** rng.randint(-12, 12), rng.randint(0, 10**9), None, True, "tanh"]
        nested = [[value(depth - 1) for _ in range(2)], {"a, b\n": value(depth - 1)}] if depth else []
        return rng.choice([*plain, {"type": "linear", "start": rng.random() / 1e7, "end": 0, "steps": 50}, *nested * 3])

    values = [value(3) for _ in range(200)]
    user.open("datasets")
    texts = user.call("lib/format", "literal", [[each] for each in values])
    assert user.call("widgets/form", "parse", [[text, "json"] for text in texts]) == values
    assert (
        list(map(ast.literal_eval, user.call("widgets/snippets", "pythonLiteral", [[each] for each in values])))
        == values
    )


def test_a_band_agrees_with_numpy_for_runs_of_unequal_steps_and_lengths(user):
    rng = np.random.default_rng(0)
    runs = [{"x": np.cumsum(rng.integers(1, 9, n)).tolist(), "y": rng.normal(size=n).tolist()} for n in (30, 80, 50)]
    user.open("datasets")
    (band,) = user.call("lib/series", "band", [[runs]])
    values = [np.interp(runs[1]["x"], run["x"], run["y"], np.nan, np.nan) for run in runs]
    for name, summary in [("mean", np.nanmean), ("low", np.nanmin), ("high", np.nanmax)]:
        assert band[name] == pytest.approx(summary(values, axis=0))


def test_the_files_have_a_policy_are_cached_and_lead_nowhere_else(http):
    for path in ("/", "/dashboard/main.js", "/dashboard/plotly.min.js"):
        headers = http.get(path).raise_for_status().headers
        assert "script-src 'self';" in headers["content-security-policy"]
        assert http.get(path, headers={"If-None-Match": headers["etag"]}).status_code == 304
    for path in ("missing.js", "lib", "", "%2e%2e/__init__.py", "%2fetc/hostname", "%00", "x" * 5000):
        assert http.get(f"/dashboard/{path}").status_code == 404, path


def test_the_example_on_another_origin_plots_a_live_curve(stranger, examples, http):
    assert len((ROOT / "examples/live_curve.html").read_text().splitlines()) <= 50
    job_id, page = train(http)["id"], stranger.page
    page.goto(f"{examples}/live_curve.html")
    page.get_by_label("Server").fill(stranger.url)
    page.get_by_label("API key").fill(KEY)
    stranger.press("Watch")
    stranger.sees("succeeded at step 512", "#caption")
    points = grow(http, job_id, 1024)
    stranger.sees("succeeded at step 1024", "#caption")
    assert len(page.locator("#line").get_attribute("points").split()) == len(points)
