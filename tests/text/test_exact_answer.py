"""KL-regularised text: the optimum is π* ∝ π_ref·exp(r/β), found here by listing all 729 texts."""

import itertools

import numpy as np
import pytest
import torch
import transformers

from tests.engine.probes import finish
from tests.text import tiny

WORDS, BETA, LENGTH = ["<end>", "start", "0", "1", "2"], 0.5, 6
TEXTS = np.array(list(itertools.product(range(3), repeat=LENGTH)))
REWARDS = ((TEXTS[:, :-1] == 0) & (TEXTS[:, 1:] == 1)).sum(1)
REFERENCE = np.where(TEXTS[:, 1:] == TEXTS[:, :-1], 1 / 2, 1 / 4).prod(1) / 3
BEST = REFERENCE * np.exp(REWARDS / BETA) / (REFERENCE @ np.exp(REWARDS / BETA))


def figures(probabilities):
    reward, kl = probabilities @ REWARDS, probabilities @ np.log(probabilities / REFERENCE)
    return reward, kl, reward - BETA * kl


@torch.no_grad()
def probabilities_under(model):
    tokens = torch.tensor(TEXTS + 2)
    logits = model(input_ids=torch.cat([torch.ones_like(tokens[:, :1]), tokens[:, :-1]], 1)).logits
    logits[..., 0] = -torch.inf
    return logits.log_softmax(2).gather(2, tokens[..., None]).sum((1, 2)).double().exp().numpy()


@pytest.fixture(scope="module")
@torch.no_grad()
def reference(tmp_path_factory):
    """A GPT-2 whose blocks and positions add nothing yet, with a last layer that is solved for the chain."""
    folder = tmp_path_factory.mktemp("chain")
    torch.manual_seed(0)
    sizes = {"vocab_size": 5, "n_embd": 16, "n_layer": 1, "n_head": 1, "n_positions": 7, "initializer_range": 0.3}
    config = transformers.GPT2Config(tie_word_embeddings=False, bos_token_id=0, eos_token_id=0, **sizes)
    model = transformers.GPT2LMHeadModel(config).eval()
    body = model.transformer
    for weight in (body.wpe.weight, body.h[0].attn.c_proj.weight, body.h[0].mlp.c_proj.weight):
        weight.zero_()
    logits = np.log(2) * torch.eye(5)
    logits[:, :2] = -20
    model.lm_head.weight.copy_((body.ln_f(body.wte.weight).pinverse() @ logits).T)
    np.testing.assert_allclose(probabilities_under(model), REFERENCE, rtol=1e-4)
    model.save_pretrained(folder)
    tiny.tokenizer(WORDS).save_pretrained(folder)
    return str(folder)


def test_the_optimum_is_the_published_one():
    assert figures(BEST) == pytest.approx((1.294123, 0.940479, 0.823884), abs=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("reinforce", {"n_envs": 256}),
        ("rloo", {"n_envs": 8, "group_size": 32}),
        ("ppo", {"n_envs": 256, "batch_size": 256, "n_epochs": 1, "critic_learning_rate": 0.01}),
    ],
)
def test_training_reaches_it(reference, algorithm, settings):
    task = {"rewards": [{"type": "scorer"}], "max_new_tokens": LENGTH, "min_new_tokens": LENGTH, "held_out": 0}
    rate, job = {"start": 0.01, "end": 0.0}, {"total_steps": 150 * 256 * LENGTH}
    fields = tiny.request(reference, algorithm, task, job, kl_coef=BETA, learning_rate=rate, **settings)
    trainer = tiny.start(
        fields, rows=[{"prompt": "start"}], score=lambda _, __, texts, ___: [text.count("0 1") for text in texts]
    )
    finish(trainer)
    learnt = probabilities_under(trainer.algorithm.policy.model.module)
    assert figures(learnt)[2] == pytest.approx(figures(BEST)[2], rel=0.02)
    assert figures(learnt)[:2] == pytest.approx(figures(BEST)[:2], rel=0.05)
    assert abs(learnt - BEST).max() < 0.05
