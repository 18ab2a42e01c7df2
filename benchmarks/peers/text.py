"""One timing of text training, by TRL or by pgengine. Prints tokens per second, per CPU second, and peak MiB."""

import argparse
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).parents[1])
from film_prompts import PROMPTS  # noqa: E402

MODEL, PROMPTS_PER_UPDATE, GROUP, BETA, RATE, WORD = "distilbert/distilgpt2", 8, 4, 0.05, 1e-6, " the "

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("library", choices=["pgengine", "trl"])
parser.add_argument("algorithm", choices=["rloo", "grpo"])
parser.add_argument("--updates", type=int, default=2, help="timed, after one that is not")
parser.add_argument("--tokens", type=int, default=32, help="the most of each text")
parser.add_argument("--threads", type=int, default=1)
parser.add_argument("--accumulate", type=int, default=1, help="TRL's passes per update; more take less memory")
options = parser.parse_args()
marks, written = [], [0]


def mark():
    marks.append((written[0], time.perf_counter(), time.process_time()))


def with_pgengine(folder):
    from pgengine import jobs, library

    (file := Path(folder, "prompts.jsonl")).write_text("\n".join(json.dumps({"prompt": each}) for each in PROMPTS))
    task = {
        "type": "text",
        "model": MODEL,
        "max_new_tokens": options.tokens,
        "rewards": [{"type": "pattern", "pattern": WORD}],
    }
    settings = {"n_envs": PROMPTS_PER_UPDATE, "group_size": GROUP, "kl_coef": BETA, "learning_rate": RATE}
    settings["cores"] = options.threads
    spec = library.make_spec(task, options.algorithm, dataset=file, hyperparameters=settings, n_eval_episodes=1, seed=0)
    trainer = jobs.KINDS["train"].start(spec, jobs.Inputs(dataset=library.read_dataset(file)))
    trainer.advance(0)  # the starting model's checkpoint
    for _ in range(options.updates + 1):
        trainer.advance(0)
        written[0] = trainer.steps
        mark()


def with_trl(folder):
    import datasets
    import torch
    import transformers
    import trl

    def reward(completions, completion_ids, **_):
        written[0] += sum(map(len, completion_ids))
        return [float(WORD in each) for each in completions]

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            mark()

    torch.set_num_threads(options.threads)
    name = options.algorithm.upper()
    config = getattr(trl, f"{name}Config")(
        output_dir=folder,
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": "float32"},
        gradient_checkpointing=False,
        disable_dropout=True,
        optim="adamw_torch_fused",
        per_device_train_batch_size=PROMPTS_PER_UPDATE * GROUP // options.accumulate,
        gradient_accumulation_steps=options.accumulate,
        num_generations=GROUP,
        max_completion_length=options.tokens,
        beta=BETA,
        learning_rate=RATE,
        max_steps=options.updates + 1,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    prompts = datasets.Dataset.from_dict({"prompt": PROMPTS})
    getattr(trl, f"{name}Trainer")(MODEL, reward, config, prompts, callbacks=[Clock()]).train()


with tempfile.TemporaryDirectory() as scratch:
    (with_trl if options.library == "trl" else with_pgengine)(scratch)
tokens, seconds, cpu_seconds = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
print(tokens / seconds, tokens / cpu_seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
