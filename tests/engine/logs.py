"""A small problem whose logs can be drawn at will, and in which any policy's true value is known."""

import numpy as np

from pgengine.decisions import log, options, rule
from pgengine.decisions.estimate import EstimateRequest, Estimation, resolve_estimate
from pgengine.task import Spaces

STATES, ACTIONS = 6, 4
SPACES = Spaces.model_validate(
    {"observation_space": {"type": "discrete", "n": STATES}, "action_space": {"type": "discrete", "n": ACTIONS}}
)
CHOICES = np.array([ACTIONS])
_fixed = np.random.default_rng(0)
CHANCE, PRIZE = _fixed.uniform(0.05, 0.8, (STATES, ACTIONS)), _fixed.uniform(1, 5, (STATES, ACTIONS))
MOVES = _fixed.dirichlet(np.full(STATES, 0.3), (STATES, ACTIONS))
ALLOWED = np.ones((STATES, ACTIONS))
ALLOWED[0, 1] = ALLOWED[3, 2] = 0


def random_policy(seed, sharpness):
    policy, rng = rule.uniform(SPACES), np.random.default_rng(seed)
    head = {"actor.2.weight": rng.normal(0, sharpness, (ACTIONS, 64))}
    policy.weights.load_state_dict(policy.weights.state_dict() | head)
    return policy


def table(policy):
    return options.probabilities_under(policy, np.arange(STATES, dtype=float)[:, None], ALLOWED)


def explored(probabilities, exploration):
    return (1 - exploration) * probabilities + exploration * ALLOWED / ALLOWED.sum(axis=1, keepdims=True)


def value(probabilities, horizon, moving=None):
    """The expected return, where states follow the policy `moving` if that is given."""
    states, total = np.full(STATES, 1 / STATES), 0
    for _ in range(horizon):
        total += states @ (probabilities * CHANCE * PRIZE).sum(axis=1)
        states = np.einsum("s,sa,sat->t", states, probabilities if moving is None else moving, MOVES)
    return total


def logged(probabilities, exploration, episodes, horizon, rng, name="log"):
    """Episode i is at the time i."""
    states, records, outcomes, numbers = rng.integers(STATES, size=episodes), [], [], np.arange(episodes)
    for _ in range(horizon):
        drawn = rule.draw(CHOICES, [probabilities[states]], [1], exploration, ALLOWED[states], rng)
        played = states, drawn.actions[:, 0].astype(int)
        records += log.pack(states[:, None], drawn.actions, drawn.propensities, ALLOWED[states])
        outcomes.append(np.column_stack([numbers, numbers, PRIZE[played] * (rng.random(episodes) < CHANCE[played])]))
        states = (rng.random((episodes, 1)) > MOVES[played].cumsum(axis=1)[:, :-1]).sum(axis=1)
    return log.as_dataset(
        b"".join(records), np.vstack(outcomes), SPACES.observation_space, SPACES.action_space, name, "test"
    )


def estimation(policy, dataset, state=None, seed=0, **fields):
    request = EstimateRequest(kind="estimate", policy="a", dataset="b", seed=seed, **fields)
    return Estimation(resolve_estimate(request, policy.info, dataset, 2**33), state, policy=policy, dataset=dataset)


def estimated(policy, dataset, **fields):
    run = estimation(policy, dataset, **fields)
    while not run.done:
        run.advance()
    return run.result()


def coverage(results, truth, logged_truth):
    """For each kind of interval, the share of the supported results in which it holds the true value."""
    truths = dict.fromkeys(("ips", "self_normalised", "doubly_robust"), truth)
    truths |= {"logged": logged_truth, "improvement": truth - logged_truth}
    supported = [result for result in results if result["supported"]]
    return {
        name: np.mean([each[name]["low"] <= true <= each[name]["high"] for each in supported]) if supported else np.nan
        for name, true in truths.items()
    }
