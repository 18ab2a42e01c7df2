"""A policy on a finite problem, observation by observation, beside the best one."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pgengine.analysis import exact
from pgengine.envs.catalogue import EnvironmentSpec, finite_mdp
from pgengine.envs.finite import FiniteMDP
from pgengine.objective import Objective
from pgengine.policy import Policy
from pgengine.validation import Model

NOT_FINITE = "this is not a finite problem that can be solved exactly"


class TableRow(Model):
    observation: int
    probabilities: list[float]
    optimal: list[float] | None
    """Equally good actions share the probability. Null where no episode can be under way."""
    visits: float
    """The share of its discounted time that this policy spends here."""


class PolicyTable(Model):
    """Values are those of sampling from the probabilities, with no time limit."""

    environment: str | None = None
    metric: Literal["discounted_return", "reward_per_step"] | None = None
    gamma: float | None = None
    value: float | None = None
    optimal_value: float | None = None
    exact: bool = False
    """False where states look alike: the optimum is then the best that a search has found."""
    rows: tuple[TableRow, ...] = ()
    no_rows_reason: str | None = None


def compare(policy: Policy, environment: EnvironmentSpec, objective: Objective) -> PolicyTable:
    mdp = finite_mdp(environment)
    if mdp is None or policy.layout.width > 1:
        reason = NOT_FINITE if mdp is None else "this policy acts on masks or memory too, so it is not a table"
        return PolicyTable(environment=environment.id, no_rows_reason=reason)
    gamma = 1.0 if objective.average else objective.gamma
    ours, best = exact.table(policy), exact.optimum(mdp, gamma)
    here, there = (exact.solve(mdp, table, gamma, None) for table in (ours, best))
    values = [each.value / float(each.visits.sum() if objective.average else 1) for each in (here, there)]
    chosen = np.isin(np.arange(len(ours)), mdp.observations[_reachable(mdp)])
    return PolicyTable(
        environment=environment.id,
        metric="reward_per_step" if objective.average else "discounted_return",
        gamma=gamma,
        value=values[0],
        optimal_value=values[1],
        exact=mdp.fully_observed,
        rows=tuple(
            TableRow(
                observation=seen,
                probabilities=ours[seen].tolist(),
                optimal=best[seen].tolist() if chosen[seen] else None,
                visits=max(float(here.visits[seen] / here.visits.sum()), 0),
            )
            for seen in range(len(ours))
        ),
    )


def _reachable(mdp: FiniteMDP) -> NDArray[np.bool_]:
    """The states in which some policy would have to choose."""
    leads, found = mdp.transitions.sum(axis=1), np.zeros(len(mdp.start), np.bool_)
    fresh = mdp.start > 0
    while (fresh := fresh & ~found & ~mdp.terminal).any():
        found |= fresh
        fresh = fresh @ leads > 0
    return found
