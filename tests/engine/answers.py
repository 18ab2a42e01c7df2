"""Problems with exact answers: their definitions, and ways to score a policy on them with no sampling."""

import numpy as np

from pgengine.analysis import exact
from pgengine.envs.catalogue import EnvironmentSpec, finite_mdp

CORRIDOR, GRIDWORLD = "pgengine/ShortCorridor-v0", "pgengine/AliasedGridworld-v0"
GAME, BANDIT, QUEUE = "pgengine/RockPaperScissors-v0", "pgengine/Bandit-v0", "pgengine/AccessControl-v0"
LQR, ARM, FINITE = "pgengine/LQR-v0", "pgengine/Arm6DOF-v0", "pgengine/FiniteMDP-v0"
SKEWED_GAME = {"id": GAME, "kwargs": {"payoffs": [[0, -1, 2], [1, 0, -1], [-2, 1, 0]]}}
SCALAR = {"A": [[1]], "B": [[1]], "Q": [[1]], "R": [[1]]}
DOUBLE_INTEGRATOR = {"A": [[1, 0.1], [0, 1]], "B": [[0.005], [0.1]], "Q": [[1, 0], [0, 1]], "R": [[0.1]]}

# At t = 0, A pays 1. At t = 1, which looks the same, B pays 2 at once and A pays 2 at t = 3. Actions: A, B.
_FOLLOWING = [[1, 1], [2, 4], [3, 3], [6, 6], [5, 5], [6, 6], [6, 6]]
GAMMA_FACTOR = {
    "id": FINITE,
    "kwargs": {
        "transitions": np.eye(7)[_FOLLOWING].tolist(),
        "rewards": [[1, 0], [0, 2], [0, 0], [2, 2], [0, 0], [0, 0], [0, 0]],
        "start": [1, 0, 0, 0, 0, 0, 0],
        "terminal": [6],
        "observations": [0, 0, 1, 1, 1, 1, 1],
    },
}


def mdp_of(environment):
    return finite_mdp(EnvironmentSpec.model_validate(environment))


def greedy(table):
    return np.eye(table.shape[1])[table.argmax(axis=1)]


def as_served(policy):
    """The probabilities with which a query that does not say is answered."""
    return greedy(exact.table(policy)) if policy.info.deterministic else exact.table(policy)


def riccati_gain(system, gamma):
    a, b, q, r = (np.array(system[name], float) for name in "ABQR")
    a, b, p = gamma**0.5 * a, gamma**0.5 * b, q
    for _ in range(2000):
        gain = np.linalg.solve(r + b.T @ p @ b, b.T @ p @ a)
        p = q + a.T @ p @ (a - b @ gain)
    return gain.ravel()


def gain_of(policy):
    """K in u = −Kx."""
    basis = np.eye(policy.info.observation_space.width)
    return np.hstack([(policy.act(-x, deterministic=True) - policy.act(x, deterministic=True)) / 2 for x in basis])
