"""Five seeds beside published scores, at equal steps. Prints a table, and draws docs/published.svg."""

import math
from pathlib import Path
from statistics import mean, stdev

from matplotlib.figure import Figure

import pgengine
from benchmarks.tasks import judge

SEEDS, STUDENTS_T = range(5), 2.776  # for a 95% interval of a mean of five
_ACROBOT = {"net_arch": [64, 64], "n_envs": 16, "n_steps": 128, "batch_size": 256, "n_epochs": 4, "gae_lambda": 0.8}
_ACROBOT |= {"learning_rate": {"start": 2e-3, "end": 0}, "ent_coef": {"start": 0.02, "end": 0}}
_CHEETAH = {"n_envs": 1, "n_steps": 2048, "batch_size": 128, "n_epochs": 10, "gamma": 0.98, "gae_lambda": 0.92}
_CHEETAH |= {"learning_rate": {"start": 3e-4, "end": 0}, "log_std_init": -1}
# Environment, algorithm, steps, the published score, its source, and our changes to the preset.
ROWS = [
    ("CartPole-v1", "ppo", 100_000, 500, "Zoo", {}),
    ("Pendulum-v1", "ppo", 100_000, -172, "Zoo", {"batch_size": 128, "gae_lambda": 0.9, "log_std_init": 0}),
    ("Acrobot-v1", "ppo", 1_000_000, -73.5, "Zoo", _ACROBOT),
    ("MountainCar-v0", "ppo", 1_000_000, -110, "Zoo", {}),
    ("Pendulum-v1", "sac", 20_000, -157, "Zoo", {}),
    ("Pendulum-v1", "td3", 20_000, -152, "Zoo", {}),
    ("HalfCheetah-v5", "ppo", 1_000_000, 1443, "CleanRL", _CHEETAH),
]


def main() -> None:
    figure = Figure(figsize=(12, 5.5), layout="constrained")
    *panels, spare = figure.subplots(2, 4).flat
    print("| Environment | Algorithm | Steps | Ours, with its 95% interval | Published | Reached |\n|" + " --- |" * 6)
    for (environment, algorithm, steps, published, source, settings), panel in zip(ROWS, panels, strict=True):
        scores, episodes = [], 3 if environment.startswith("HalfCheetah") else 100
        for seed in SEEDS:
            job = {"seed": seed, "total_steps": steps, "n_eval_episodes": episodes, "hyperparameters": settings}
            result = pgengine.train(environment, algorithm, **job)
            scores.append(judge(result.policy, environment, seed).mean_return)
            _, at, values = zip(*result.curves["eval/mean_reward"], strict=True)
            (ours,) = panel.plot(at, values, color="tab:blue", alpha=0.6)
        theirs = panel.axhline(published, color="black", linestyle="--")
        panel.set(title=f"{algorithm} on {environment}", xlabel="steps", ylabel="return")
        panel.ticklabel_format(axis="x", style="sci", scilimits=(0, 0))
        centre, margin = mean(scores), STUDENTS_T * stdev(scores) / math.sqrt(len(scores))
        cells = [
            f"{steps:,}",
            f"{centre:,.1f} ± {margin:,.1f}",
            f"{published:,} ({source})",
            "yes" if centre + margin >= published else "no",
        ]
        print("| " + " | ".join([environment, f"`{algorithm}`", *cells]) + " |", flush=True)
    spare.legend([ours, theirs], ["each seed's checkpoints", "published score"], loc="center", frameon=False)
    spare.axis("off")
    figure.savefig(Path(__file__).parents[1] / "docs" / "published.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
