"""Tiny random models in folders, and jobs on them, so that no test needs a download."""

import itertools
import json

import tokenizers
import torch
import transformers

from pgengine import library
from pgengine.datasets import reading
from pgengine.datasets.columns import ReadOptions

WORDS = ["<end>", "<pad>", "a", "b", "c", "d", "e", "f"]
END = 0
ROWS = [
    {"prompt": " ".join(words), "reference": " ".join(words[::-1])}
    for length in (1, 2, 3)
    for words in itertools.product("abc", repeat=length)
]
SMALL = {
    "mle": {"batch_size": 6},
    "reinforce": {"n_envs": 6},
    "ppo": {"n_envs": 6, "batch_size": 3},
    "rloo": {"n_envs": 2, "group_size": 3},
    "grpo": {"n_envs": 2, "group_size": 3, "n_epochs": 2},
}


def tokenizer(words=WORDS):
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, words[1]))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token=words[0], pad_token=words[1])


def save(folder, kind, seed=0):
    ids = {"vocab_size": len(WORDS), "eos_token_id": END, "bos_token_id": END, "pad_token_id": 1}
    torch.manual_seed(seed)
    if kind == "gpt2":
        config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, n_positions=24, initializer_range=0.2, **ids)
        model = transformers.GPT2LMHeadModel(config)
    elif kind == "gemma2":  # rotary positions, a sliding window, and a cap on the logits after the last layer
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 8, "sliding_window": 3}
        heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "final_logit_softcapping": 1.0}
        model = transformers.Gemma2ForCausalLM(
            transformers.Gemma2Config(initializer_range=0.2, **sizes, **heads, **ids)
        )
    elif kind == "t5":
        sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 1}
        model = transformers.T5ForConditionalGeneration(transformers.T5Config(initializer_factor=0.5, **sizes, **ids))
    else:
        sizes = {"dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 24}
        config = transformers.DistilBertConfig(id2label={0: "BAD", 1: "GOOD"}, initializer_range=0.5, **sizes, **ids)
        model = transformers.DistilBertForSequenceClassification(config)
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def as_file(rows=ROWS):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def request(model, algorithm, environment=None, job=None, **hyperparameters):
    task = {"type": "text", "model": model, "max_new_tokens": 8, "rewards": [{"type": "chrf"}]} | (environment or {})
    hyperparameters = {"cores": 1, "learning_rate": 0.01} | SMALL.get(algorithm, {}) | hyperparameters
    fields = {"seed": 0, "total_steps": 60, "eval_freq": 10**9, "n_eval_episodes": 2} | (job or {})
    return {"environment": task, "algorithm": algorithm, "hyperparameters": hyperparameters, **fields}


def prompts(rows=ROWS):
    return reading.read(as_file(rows), ReadOptions(), 2**30)


def start(fields, state=None, rows=ROWS, score=None):
    spec, policy, data = library._prepare({"kind": "train", "dataset": prompts(rows), **fields})
    return library.jobs.KINDS["train"].start(spec, library.jobs.Inputs(state, policy, data, score=score))


def logits_of(model, prompt, text):
    """By the library's plain forward pass: one text, no cache, no padding."""
    if model.config.is_encoder_decoder:
        return model(input_ids=torch.tensor([prompt]), decoder_input_ids=torch.tensor([[1, *text[:-1]]])).logits[0]
    return model(input_ids=torch.tensor([[*prompt, *text[:-1]]])).logits[0, len(prompt) - 1 :]


def opened(folder):
    auto = transformers.AutoModelForSeq2SeqLM if "t5" in str(folder) else transformers.AutoModelForCausalLM
    return auto.from_pretrained(folder).eval()
