"""Whether presets learn: seeds 0 to 9 of each, with the resulting policy judged on 100 fresh episodes in Gymnasium."""

import argparse
import sys
import time
from statistics import mean, median

import gymnasium

import pgengine
from pgengine.policy import Policy

SEEDS = range(10)
# Environment, algorithm: the score to reach, and on how many seeds.
TARGETS = {
    ("CartPole-v1", "ppo"): (475, 9),
    ("CartPole-v1", "a2c"): (475, 9),
    ("CartPole-v1", "trpo"): (475, 9),
    ("Acrobot-v1", "ppo"): (-100, 9),
    ("Pendulum-v1", "ppo"): (-200, 9),
    ("Pendulum-v1", "sac"): (-200, 9),
    ("MountainCarContinuous-v0", "ppo"): (90, 9),
}


def play(policy: Policy, env: gymnasium.Env, seed: int) -> float:
    (observation, _), total, ends = env.reset(seed=seed), 0.0, ()
    while not any(ends):
        observation, reward, *ends, _ = env.step(policy.act(observation))
        total += reward
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="environments or algorithms to run; all by default")
    only, misses = set(parser.parse_args().only), 0
    print(
        "| Environment | Algorithm | Steps | Seconds | Target | Seeds that reach it | Median | Worst |\n|"
        + " --- |" * 8
    )
    for (environment, algorithm), (target, needed) in TARGETS.items():
        if only and not only & {environment, algorithm}:
            continue
        env, scores, seconds = gymnasium.make(environment), [], []
        for seed in SEEDS:
            start = time.perf_counter()
            result = pgengine.train(environment, algorithm, seed=seed)
            seconds.append(time.perf_counter() - start)
            scores.append(mean(play(result.policy, env, 100 * seed + episode) for episode in range(100)))
        reached = sum(score >= target for score in scores)
        misses += reached < needed
        cells = [f"{result.spec.total_steps:,}", f"{median(seconds):.1f}", target, f"{reached} of {len(SEEDS)}"]
        print(
            "", environment, algorithm, *cells, f"{median(scores):.1f}", f"{min(scores):.1f}", "", sep=" | ", flush=True
        )
    sys.exit(misses)


if __name__ == "__main__":
    main()
