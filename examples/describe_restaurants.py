"""Maximum likelihood, then self-critical training, with the built-in language model. About a minute; no download.

The task is to describe a restaurant from its record. The references are made up by this script, and give the
details in either order or not at all. So the likeliest text is the short one, but a full one has the higher
chrF on average. It needs the `text` extra.
"""

import itertools
import json
import random
import tempfile
from pathlib import Path

import pgengine

NAMES = ["Aroma", "Bramble", "Cedar", "Dockside", "Ember", "Fig", "Granary", "Harbour"]
FOODS = ["Thai", "French", "Indian", "Greek", "Mexican", "Korean"]
AREAS = ["river", "station", "park", "market", "museum"]
PRICES = ["low", "fair", "high"]

luck, rows = random.Random(0), []
for name, food, area, price in itertools.product(NAMES, FOODS, AREAS, PRICES):
    for _ in range(3):
        where, cost = f" near the {area}", f" at {price} prices"
        (details,) = luck.choices(["", where + cost, cost + where], [0.4, 0.3, 0.3])
        rows.append({"prompt": f"{name}, {food}, {area}, {price}", "reference": f"{name} serves {food} food{details}."})

with tempfile.TemporaryDirectory() as folder:
    (file := Path(folder, "restaurants.jsonl")).write_text("\n".join(map(json.dumps, rows)))
    prompts = pgengine.read_dataset(file)

task = {"type": "text", "rewards": [{"type": "chrf"}], "max_new_tokens": 16, "held_out": 0.3}
job = {"dataset": prompts, "n_eval_episodes": 400, "seed": 0, "total_steps": 150_000, "eval_freq": 75_000}
first = pgengine.train(task | {"model": {"width": 64}}, "mle", hyperparameters={"cores": 1}, **job)
results = {"MLE": first}
results["MLE for twice as long"] = pgengine.train(task, "mle", init_from=first, hyperparameters={"cores": 1}, **job)
settings = {"baseline": "greedy", "kl_coef": 0, "learning_rate": 1e-4, "cores": 1}
job |= {"total_steps": 30_000, "eval_freq": 15_000}
results["MLE, then policy gradient"] = pgengine.train(
    task, "reinforce", init_from=first, hyperparameters=settings, **job
)

for method, result in results.items():
    sample = result.samples[0]
    print(f"{method:26} held-out chrF {result.evaluation.score:.3f}   {sample.prompt} → {sample.text}")
