"""Text jobs in the library: resuming, saving, rewards and refusals."""

import io
import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import pgengine
from pgengine import archive
from pgengine.errors import InvalidFile, InvalidInput, Stalled
from pgengine.library import make_spec
from pgengine.text import folder
from pgengine.text.decoding import turns
from pgengine.text.environment import TextEnvironment
from pgengine.text.info import KIND
from pgengine.text.policy import TextPolicy
from pgengine.text.rewards import Rewards, Text
from tests.engine.probes import finish
from tests.text import tiny

BUILT_IN = {"layers": 1, "width": 16, "heads": 2}


def train(fields, **more):
    return pgengine.train(**fields, dataset=tiny.prompts(), **more)


@pytest.mark.parametrize(
    ("model", "algorithm", "settings"),
    [
        (BUILT_IN, "mle", {}),
        ("t5", "reinforce", {"baseline": "mean"}),
        ("gpt2", "ppo", {"top_k": 4}),
        ("gpt2", "rloo", {"lora_rank": 2}),
        ("gpt2", "grpo", {"mle_coef": 0.1}),
    ],
)
def test_a_run_taken_up_again_and_again_is_the_undisturbed_one(models, model, algorithm, settings):
    fields = tiny.request(models.get(str(model), model), algorithm, job={"eval_freq": 30, "log_freq": 45}, **settings)
    whole, broken, points = tiny.start(fields), tiny.start(fields), []
    while not broken.done:
        points += broken.advance(0).points
        broken = tiny.start(fields, broken.state())
    assert [point for point in points if point.name != "time/fps"] == finish(whole)
    assert broken.state() == whole.state() != tiny.start(fields).state()


def test_a_scorer_that_fails_at_any_call_changes_nothing(models):
    task = {"rewards": [{"type": "scorer"}]}
    fields = tiny.request(models["gpt2"], "reinforce", task, {"eval_freq": 30}, baseline="greedy")
    calls, failing = [], set()

    def score(reward, prompts, texts, references):
        calls.append(texts)
        if len(calls) in failing:
            raise Stalled("down")
        return [float("nan") if -len(calls) in failing else text.count("a") for text in texts]

    whole = tiny.start(fields, score=score)
    expected = finish(whole)
    for call in range(1, len(calls) + 1):
        calls[:], failing, points, stalls = [], {call * (-1) ** call}, [], 0
        broken = tiny.start(fields, score=score)
        while not broken.done:
            points += broken.advance().points
            if broken.stalled:
                broken, stalls = tiny.start(fields, broken.state(), score=score), stalls + 1
        assert stalls == 1
        assert [point for point in points if point.name != "time/fps"] == expected
        assert broken.state() == whole.state()


@pytest.mark.parametrize(
    ("model", "lora_rank"), [(BUILT_IN, None), ("gpt2", None), ("gpt2", 2), ("t5", None), ("t5", 2)]
)
def test_a_saved_model_is_the_trained_one_here_and_in_transformers(models, model, lora_rank, tmp_path):
    fields = tiny.request(models.get(str(model), model), "mle", {"rewards": []}, lora_rank=lora_rank)
    result = train(fields)
    assert result.policy.info.step > 0
    result.policy.save(tmp_path / "file")
    data, policy = (tmp_path / "file").read_bytes(), pgengine.load(tmp_path / "file")
    assert [policy.generate(each.prompt).text for each in result.samples[:2]] == [
        each.text for each in result.samples[:2]
    ]

    target = tmp_path / ("t5" if model == "t5" else "causal")
    chunks = (data[start : start + 1000] for start in range(0, len(data), 1000))
    zipfile.ZipFile(io.BytesIO(b"".join(folder.zipped(chunks)))).extractall(target)
    assert (target / "adapter_model.safetensors").exists() == bool(lora_rank)
    prompt = transformers.AutoTokenizer.from_pretrained(target)("a b").input_ids
    ours = policy.generate("a b", deterministic=False, seed=1)
    theirs = tiny.logits_of(tiny.opened(target), prompt, ours.token_ids).log_softmax(1).detach()
    np.testing.assert_allclose(ours.log_probs, theirs[range(len(theirs)), ours.token_ids], atol=1e-5)

    fields["environment"]["model"] = None
    further = tiny.start(fields | {"init_from": policy})
    assert further.advance().checkpoint.evaluation.score == pytest.approx(result.curves["eval/score"][-1].value)
    finish(further)
    assert policy.to_bytes() == data  # training has left it alone


@pytest.mark.parametrize("model", ["gemma2", "t5"])
def test_long_texts_for_several_threads_at_once_are_each_their_own(models, model):
    policy, plain = tiny.start(tiny.request(models[model], "mle")).snapshot(), tiny.opened(models[model])
    with ThreadPoolExecutor(3) as threads:
        found = threads.map(lambda word: policy.generate(word, min_new_tokens=40, temperature=1, seed=0), "abc")
    for prompt, ours in zip([2, 3, 4], found, strict=True):
        logits = tiny.logits_of(plain, [prompt], ours.token_ids).detach()
        logits[:, tiny.END] = -torch.inf
        np.testing.assert_allclose(ours.log_probs, logits.log_softmax(1)[range(40), ours.token_ids], atol=1e-4)


def test_an_adapter_is_refused_on_a_model_that_has_changed(tmp_path):
    fields = tiny.request(tiny.save(tmp_path, "gpt2"), "rloo", lora_rank=2)
    trainer = tiny.start(fields)
    saved, state = trainer.snapshot().to_bytes(), trainer.state()
    tiny.save(tmp_path, "gpt2", seed=1)
    with pytest.raises(InvalidInput, match="has changed"):
        TextPolicy.from_bytes(saved).generate("a")
    with pytest.raises(InvalidInput, match="has changed"):
        tiny.start(fields, state)


def test_pickled_weights_and_a_models_own_code_are_refused(models, tmp_path):
    model = tiny.opened(tiny.save(tmp_path, "gpt2"))
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(InvalidInput, match=r"environment.model: cannot load .*safetensors"):
        tiny.start(tiny.request(str(tmp_path), "mle"))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(InvalidInput, match="cannot load"):
        tiny.start(tiny.request(str(tmp_path), "mle"))
    assert not (tmp_path / "ran").exists()


def test_a_damaged_file_is_refused(models):
    data = tiny.start(tiny.request(models["gpt2"], "mle")).snapshot().to_bytes()
    header, arrays = archive.unpack(KIND, data)
    del arrays["weights.transformer.wpe.weight"]
    for damaged in (data[:-1], data[:-1] + b"?", archive.pack(KIND, header, arrays)):
        with pytest.raises(InvalidFile):
            TextPolicy.from_bytes(damaged).generate("a")


def test_each_reward_has_its_known_value(models):
    rewards = [{"type": name} for name in ("bleu", "chrf", "rouge", "exact_match", "length", "scorer")]
    rewards += [{"type": "length", "target": 6, "name": "six"}, {"type": "pattern", "pattern": "^(a+)+$"}]
    measure = Rewards(
        TextEnvironment(rewards=rewards, max_new_tokens=8), lambda _, prompts, *__: list(map(len, prompts)), "cpu"
    )
    same, shorter, backtracking = measure(
        [
            Text("p", " кот сидел тут ", "кот сидел тут", 4),
            Text("pp", "w x y z", "w x y z u", 8),
            Text("", "a" * 5000 + "!", "b", 0),
        ]
    )
    assert same == pytest.approx([1, 1, 1, 1, 0.5, 1, -0.25, 0])
    recall = np.mean([4 / 5, 3 / 4, 2 / 3, 1 / 2])
    assert shorter == pytest.approx([np.exp(1 - 5 / 4), 5 * recall / (4 + recall), 8 / 9, 0, 1, 2, -0.25, 0])
    assert backtracking == pytest.approx([0, 0, 0, 0, 0, 0, -0.75, 0])
    assert measure([Text("", "aaa", "b", 0)])[0, -1] == 1


def test_a_classifier_gives_its_labels_probability(models):
    reward = {"type": "classifier", "model": models["classifier"], "label": "GOOD", "with_prompt": True}
    scores = Rewards(TextEnvironment(rewards=[reward]), None, "cpu")(
        [Text("a", "b c", None, 2), Text("d", "", None, 0)]
    )
    classify = transformers.pipeline("text-classification", models["classifier"], top_k=None, device="cpu")
    expected = [each["score"] for text in ("a b c", "d") for each in classify(text)[0] if each["label"] == "GOOD"]
    assert scores[:, 0] == pytest.approx(expected, abs=1e-5)
    with pytest.raises(InvalidInput, match=r"rewards.0.label: choose from BAD, GOOD \(did you mean 'GOOD'"):
        Rewards(TextEnvironment(rewards=[reward | {"label": "good"}]), None, "cpu")
    with pytest.raises(InvalidInput, match="it is not a GPT2ForSequenceClassification"):
        Rewards(TextEnvironment(rewards=[reward | {"model": models["gpt2"]}]), None, "cpu")


def test_rewards_are_weighted_and_summed_each_with_its_curve(models):
    task = {"rewards": [{"type": "chrf", "weight": 2}, {"type": "length", "weight": -0.5, "name": "long"}]}
    result = train(tiny.request(models["gpt2"], "grpo", task))
    last = {name: points[-1].value for name, points in result.curves.items()}
    assert last["rollout/ep_rew_mean"] == pytest.approx(2 * last["reward/chrf"] - 0.5 * last["reward/long"])
    assert last["eval/score"] == pytest.approx(2 * last["eval/reward/chrf"] - 0.5 * last["eval/reward/long"])
    assert result.curves["rollout/kl"][0].value < 1e-6 < last["rollout/kl"]


@pytest.mark.parametrize(
    ("environment", "changes", "message"),
    [
        ({}, {"algorithm": "sac"}, "algorithm: for text, choose from mle, reinforce, ppo, rloo, grpo"),
        ({}, {"dataset": None}, "dataset: required"),
        ({}, {"hyperparameters": {"net_arch": [8]}}, "hyperparameters.net_arch: unknown field"),
        ({}, {"hyperparameters": {"kl_coeff": 1}}, "did you mean 'kl_coef'"),
        ({}, {"hyperparameters": {"lora_rank": 2}}, "hyperparameters.lora_rank: the built-in"),
        ({}, {"hyperparameters": {"n_envs": 60_000, "group_size": 1000}}, "hyperparameters.n_envs: too large"),
        ({}, {"dataset": tiny.prompts([{"prompt": each} for each in "abc"])}, "no references, which the reward chrf"),
        ({}, {"dataset": tiny.prompts(tiny.ROWS[:2])}, "needs 3 different prompts"),
        ({}, {"environment": "CartPole-v1", "algorithm": "mle", "hyperparameters": {}}, "dataset: holds prompts"),
        ({"rewards": []}, {}, "environment.rewards: required"),
        ({"rewards": [{"type": "blue"}]}, {}, "environment.rewards.0: its type must be one of bleu"),
        ({"rewards": [{"type": "bleu"}] * 2}, {}, "same curve"),
        ({"rewards": [{"type": "pattern", "pattern": r"(a)\1"}]}, {}, "rewards.0.pattern: not a valid RE2"),
        ({"min_new_tokens": 9}, {}, "environment.min_new_tokens"),
        ({"model": {"width": 10}}, {}, "multiple of heads"),
        ({"model": {"width": 4096, "layers": 48}}, {}, "environment.model: too large"),
    ],
)
def test_a_bad_request_names_the_field(environment, changes, message):
    with pytest.raises(InvalidInput, match=message):
        make_spec(**tiny.request(None, "rloo", environment) | {"dataset": tiny.prompts()} | changes)


def test_a_row_that_is_too_long_is_named_before_any_training(models):
    with pytest.raises(InvalidInput, match=r"dataset: line 40: a prompt of 20 tokens .* 24 positions"):
        tiny.start(tiny.request(models["gpt2"], "rloo"), rows=[*tiny.ROWS, {"prompt": "a " * 20, "reference": "a"}])


def test_kinds_of_policy_are_not_mixed_up(models, tmp_path):
    text = tiny.start(tiny.request(models["gpt2"], "mle")).snapshot()
    for call in (
        lambda: pgengine.train("CartPole-v1", "ppo", init_from=text),
        lambda: pgengine.record(text, "CartPole-v1"),
        lambda: pgengine.analyze(text, "CartPole-v1"),
        lambda: pgengine.export_onnx(text, tmp_path / "onnx"),
    ):
        with pytest.raises(InvalidInput, match="is a language model"):
            call()
    control = pgengine.train("CartPole-v1", "a2c", total_steps=1, n_eval_episodes=1)
    with pytest.raises(InvalidInput, match="init_from: that policy is not a language model"):
        train(tiny.request(None, "rloo"), init_from=control)
    with pytest.raises(InvalidInput, match="greedy needs a text environment"):
        make_spec("CartPole-v1", "reinforce", hyperparameters={"baseline": "greedy"})


@given(st.lists(st.integers(1, 100), min_size=1), st.integers(1, 500))
def test_turns_cover_everything_once_and_keep_near_the_budget(costs, budget):
    parts = [costs[part] for part in turns(np.array(costs), budget)]
    assert [cost for part in parts for cost in part] == costs
    assert all(part and sum(part) <= budget + max(part) for part in parts)
