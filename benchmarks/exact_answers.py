"""The problems with known answers that take too long for the tests. Policies are scored exactly, not by sampling."""

import sys
from collections.abc import Iterator

import numpy as np

import pgengine
from pgengine.analysis import exact
from pgengine.kernels.distributions import SAMPLE
from pgengine.library import make_spec
from pgengine.trainer import Trainer
from tests.engine.answers import BANDIT, FINITE, as_served, mdp_of

RUNS, PULLS, LAST = 2000, 1000, 50
_GRADIENT_BANDIT = {"update": "step", "net_arch": "tabular", "optimizer": "sgd", "learning_rate": 0.1}
_GRADIENT_BANDIT |= {"normalize_advantage": False, "norm_reward": False}


def best_arm_share(run: int, baseline: str) -> float:
    means = np.random.default_rng(run).normal(4, 1, 10)
    environment = {"id": BANDIT, "kwargs": {"means": means.tolist()}}
    trainer = Trainer(
        make_spec(environment, "reinforce", seed=run, hyperparameters=_GRADIENT_BANDIT | {"baseline": baseline})
    )
    pulled = []
    for step in range(PULLS):
        rollout = trainer.collector.collect(SAMPLE)
        trainer.algorithm.update(rollout, step, report=False)
        pulled.append(rollout.actions.item())
    return float(np.mean(pulled[-LAST:] == means.argmax()))


def rows() -> Iterator[tuple[str, str, str, bool]]:
    # Twenty episodes cannot tell checkpoints this close apart, so each run is judged by its last.
    for name, algorithm, gamma, horizon, least in (
        ("FrozenLake-v1", "ppo", 0.99, 100, 0.72),
        ("CliffWalking-v1", "ppo", 1.0, 1000, None),
        ("Taxi-v4", "ppo", 1.0, 200, None),
        (FINITE, "off_pac", 0.99, 1000, None),
    ):
        mdp = mdp_of(name)
        best = exact.solve(mdp, exact.optimum(mdp, gamma), 1.0, horizon).value
        policies = [
            pgengine.train(name, algorithm, seed=seed, eval_freq=10**9).policy
            for seed in range(10 if name == FINITE else 3)
        ]
        values = [exact.solve(mdp, as_served(policy), 1.0, horizon).value for policy in policies]
        found = f"{min(values):.4g} to {max(values):.4g} over {len(values)} seeds"
        yield f"{name}, `{algorithm}`", f"{best:.6g}", found, min(values) >= (least or best - 0.02 * abs(best))
    for baseline, expected in (("mean", 0.84), ("none", 0.49)):
        share = np.mean([best_arm_share(run, baseline) for run in range(RUNS)])
        yield (
            f"Gradient bandit, baseline `{baseline}`",
            f"{expected:.0%} ± 3",
            f"{share:.1%}",
            abs(share - expected) <= 0.03,
        )


if __name__ == "__main__":
    print("| Problem | Answer | Ours | Reached |\n|" + " --- |" * 4)
    misses = 0
    for *cells, reached in rows():
        print("| " + " | ".join([*cells, "yes" if reached else "no"]) + " |", flush=True)
        misses += not reached
    sys.exit(misses)
