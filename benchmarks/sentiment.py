"""distilgpt2, rewarded by the SST-2 classifier through a server: positive sentiment on held-out prompts."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.film_prompts import PROMPTS
from pgengine_client import Client

MODEL, CLASSIFIER = "distilbert/distilgpt2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=24_000, help="tokens to train on")
parser.add_argument("--episodes", type=int, default=90, help="held-out texts per evaluation")
parser.add_argument("--algorithm", default="rloo")
parser.add_argument("--set", type=json.loads, default={"learning_rate": 3e-5}, help="hyperparameters, as JSON")
options = parser.parse_args()
reward = {"type": "classifier", "model": CLASSIFIER, "label": "POSITIVE", "with_prompt": True}

with tempfile.TemporaryDirectory() as folder:
    command = [sys.executable, "-m", "pgengine_server", "serve", "--workers", "1", "--port", "0", "--data-dir", folder]
    variables = os.environ | {"PGENGINE_TEXT_MODELS": f"{MODEL},{CLASSIFIER}"}
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            client = Client(next(line.split()[-1] for line in server.stdout or () if "is ready at" in line))
            (file := Path(folder, "prompts.jsonl")).write_text("\n".join(json.dumps({"prompt": p}) for p in PROMPTS))
            began = time.perf_counter()
            job = client.train(
                {"type": "text", "model": MODEL, "rewards": [reward], "max_new_tokens": 24, "held_out": 0.3},
                options.algorithm,
                dataset=client.upload_dataset(file)["id"],
                hyperparameters=options.set,
                total_steps=options.steps,
                eval_freq=options.steps // 2,
                n_eval_episodes=options.episodes,
                seed=0,
            )
            print(f"{job['steps']} tokens in {time.perf_counter() - began:.0f} s, loading and evaluation included:\n")
            checkpoints = client.checkpoints(job["id"])
            print("| Tokens | Positive, sampled | Positive, greedy | KL per sampled text |\n| --- | --- | --- | --- |")
            for each in checkpoints:
                sampled, greedy = each["sampled"], each["greedy"]
                print(f"| {each['step']} | {sampled['score']:.3f} | {greedy['score']:.3f} | {sampled['kl']:.2f} |")
            print(f"\nOn other held-out prompts, the job's policy scores {job['evaluation']['score']:.3f}.")
            for each in checkpoints[0], checkpoints[-1]:
                print(f"\nSampled after {each['step']} tokens:\n")
                for sample in (sample for sample in each["samples"] if not sample["deterministic"]):
                    print(f"- *{sample['prompt']}* {' '.join(sample['text'].split())} ({sample['reward']:.2f})")
            served = client.generate(job["id"], "The restaurant was", temperature=1, seed=0)["text"]
            print("\nServed: *The restaurant was*", *served.split())
        finally:
            server.terminate()
