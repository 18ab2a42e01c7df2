"""Each method's step against autograd on its paper's loss, written one unpadded text at a time."""

import copy

import numpy as np
import pytest
import torch

from pgengine.text import layers
from pgengine.text.model import LanguageModel
from tests.text import tiny

BETA, RATE = 0.3, 0.05
SHAPED = {"temperature": 0.7, "top_k": 7, "min_new_tokens": 2}


@pytest.fixture(params=["gpt2", "t5", "gemma2", "gpt2 in turns"])
def folder(request, models, monkeypatch):
    monkeypatch.setattr(layers, "_SMALLEST_WEIGHT", 0)
    if "turns" in request.param:
        monkeypatch.setattr(LanguageModel, "pass_bytes", 6000)
    return models[request.param.split()[0]]


class Step:
    """A run after its first update, so that it has left its reference, with the experience for its second."""

    def __init__(self, folder, algorithm, min_new_tokens=0, **settings):
        settings |= {"optimizer": "sgd", "learning_rate": RATE, "max_grad_norm": None}
        settings |= {} if algorithm == "mle" else {"kl_coef": BETA}
        self.trainer = tiny.start(tiny.request(folder, algorithm, {"min_new_tokens": min_new_tokens}, **settings))
        self.learner, self.actor = self.trainer.algorithm, self.trainer.algorithm.policy
        self.learner.update(self.learner.collect(self.trainer.collector), 0, False)
        self.reference, self.model = tiny.opened(folder), tiny.opened(folder)
        self.model.load_state_dict(self.actor.model.module.state_dict())
        self.old = copy.deepcopy(self.model)
        self.experience = self.learner.collect(self.trainer.collector)
        written, self.sampling = self.actor._written, self.actor.info.sampling
        self.pairs = [(written.prompts[owner], text) for owner, text in zip(written.owners, written.texts, strict=True)]
        assert len({len(text) for _, text in self.pairs}) > 1  # or nothing would be padded
        assert all(tiny.END not in text[:-1] for _, text in self.pairs)

    def shaped(self, model, prompt, text):
        logits = tiny.logits_of(model, prompt, text) / self.sampling.temperature
        early = torch.zeros_like(logits, dtype=torch.bool)
        early[: self.sampling.min_new_tokens, tiny.END] = True
        return logits.masked_fill(early, -torch.inf)

    def distributions(self, model):
        found = []
        for pair in self.pairs:
            logits = self.shaped(model, *pair)
            if self.sampling.top_k and model is not self.reference:
                then = self.shaped(self.old, *pair)
                logits = logits.masked_fill(then < then.topk(self.sampling.top_k).values[:, -1:], -torch.inf)
            found.append(torch.distributions.Categorical(logits=logits))
        return found

    def log_probs(self, model):
        pairs = zip(self.distributions(model), self.pairs, strict=True)
        found = [pi.log_prob(torch.tensor(text)) for pi, (_, text) in pairs]
        return found if model is self.model else [each.detach() for each in found]

    def rewards(self, texts=None):
        from sacrebleu import sentence_chrf

        def words(tokens):
            return " ".join(tiny.WORDS[token] for token in tokens if token > 1)

        pairs = zip([prompt for prompt, _ in self.pairs], texts or [text for _, text in self.pairs], strict=True)
        return torch.tensor([sentence_chrf(words(text), [words(prompt[::-1])]).score / 100 for prompt, text in pairs])

    def token_rewards(self):
        found = [-BETA * (a - b) for a, b in zip(*map(self.log_probs, (self.old, self.reference)), strict=True)]
        for each, reward in zip(found, self.rewards(), strict=True):
            each[-1] += reward
        return found

    def ascend(self, objective):
        self.model.zero_grad()
        objective.backward()
        with torch.no_grad():
            for parameter in self.model.parameters():
                parameter += RATE * parameter.grad

    def agrees(self):
        self.learner.update(self.experience, 0, True)
        ours, theirs, before = (
            torch.nn.utils.parameters_to_vector(model.parameters()).detach()
            for model in (self.actor.model.module, self.model, self.old)
        )
        assert (theirs - before).norm() > 1e-3
        assert (ours - theirs).norm() < 1e-3 * (theirs - before).norm()


def references_likelihood(step, prompts):
    texts = [[*prompt[::-1], tiny.END] for prompt in prompts]
    logits = torch.cat([tiny.logits_of(step.model, *pair) for pair in zip(prompts, texts, strict=True)])
    return -torch.nn.functional.cross_entropy(logits, torch.tensor([token for text in texts for token in text]))


def clipped(new, old, advantages, clip):
    ratio = (new - old).exp()
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def test_mle_is_teacher_forcing(folder):
    step = Step(folder, "mle")
    step.ascend(references_likelihood(step, [prompt for prompt, _ in step.pairs]))
    step.agrees()


def test_log_probabilities_are_those_of_what_was_sampled_and_the_kl_is_exact(folder):
    step = Step(folder, "rloo", **SHAPED)
    steps = step.actor._written.steps
    np.testing.assert_allclose(steps["log_probs"], torch.cat(step.log_probs(step.old)), atol=1e-5)
    pairs = zip(step.distributions(step.old), step.distributions(step.reference), strict=True)
    exact = torch.cat([torch.distributions.kl_divergence(*pair) for pair in pairs]).detach()
    np.testing.assert_allclose(steps["kl"], exact, atol=1e-5)
    assert (steps["kl"] >= 0).all()
    assert min(len(text) for _, text in step.pairs) > SHAPED["min_new_tokens"]


@pytest.mark.parametrize("baseline", ["none", "mean", "greedy"])
def test_reinforce_weighs_tokens_by_the_return_beyond_its_baseline(models, baseline):
    step = Step(models["gpt2"], "reinforce", baseline=baseline)
    baselines = [step.learner.mean_return] * len(step.pairs)
    assert (baselines[0] != 0) == (baseline == "mean")
    if baseline == "greedy":
        options = {"do_sample": False, "max_new_tokens": 8}
        greedy = [step.old.generate(torch.tensor([prompt]), **options)[0, len(prompt) :] for prompt, _ in step.pairs]
        baselines = step.rewards([text.tolist() for text in greedy])
        assert baselines.any()
    terms = zip(step.token_rewards(), baselines, step.log_probs(step.model), strict=True)
    step.ascend(sum((r.flip(0).cumsum(0).flip(0) - b) @ new for r, b, new in terms) / len(step.pairs))
    step.agrees()


def test_rloo_on_text_with_an_entropy_bonus_and_a_mixed_loss(folder):
    step = Step(folder, "rloo", ent_coef=0.1, mle_coef=0.5, **SHAPED)
    returns = torch.stack([each.sum() for each in step.token_rewards()]).view(2, 3)
    advantages = returns - (returns.sum(1, keepdim=True) - returns) / 2
    objective = (advantages.flatten() * torch.stack([each.sum() for each in step.log_probs(step.model)])).mean()
    objective += 0.1 * sum(pi.entropy().sum() for pi in step.distributions(step.model)) / 6
    step.ascend(objective + 0.5 * references_likelihood(step, [prompt for prompt, _ in step.pairs[::3]]))
    step.agrees()


def test_grpo_on_text_has_the_kl_in_its_loss(folder):
    step = Step(folder, "grpo", clip_range=0.02, n_epochs=3, **SHAPED)
    rewards = step.rewards().view(2, 3)
    advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-8)).flatten()
    for _ in range(3):
        terms = zip(*map(step.log_probs, (step.model, step.old, step.reference)), advantages, strict=True)
        means = [
            (clipped(new, old, advantage, 0.02) - BETA * ((ref - new).exp() - (ref - new) - 1)).mean()
            for new, old, ref, advantage in terms
        ]
        step.ascend(sum(means) / 6)
    step.agrees()


def test_ppo_on_text_clips_each_tokens_ratio(folder):
    step = Step(folder, "ppo", batch_size=6, n_epochs=3, clip_range=0.02, gae_lambda=0.8)
    before = step.learner.critic.predict(step.experience.features).copy()
    values, advantages = iter(before[::-1].tolist()), []
    for rewards in reversed(step.token_rewards()):
        following = advantage = 0.0
        for reward, value in zip(rewards.flip(0), values, strict=False):
            advantage, following = reward + following - value + 0.8 * advantage, value
            advantages.insert(0, advantage)
    advantages = torch.stack(advantages)
    for _ in range(3):
        new, old = (torch.cat(step.log_probs(model)) for model in (step.model, step.old))
        step.ascend(clipped(new, old, (advantages - advantages.mean()) / advantages.std(), 0.02).mean())
    step.agrees()
    errors = before + advantages.numpy() - step.learner.critic.predict(step.experience.features)
    assert (errors**2).mean() < (advantages**2).mean()
