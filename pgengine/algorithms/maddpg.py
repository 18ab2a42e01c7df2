"""Multi-agent DDPG (Lowe et al., 2017). Each actor sees only its agent's observation; each agent's critic sees all
observations and actions, which makes the world stationary for it while the others learn.
"""

import numpy as np

from pgengine.algorithms.dpg import Deterministic, DeterministicHyperparameters
from pgengine.algorithms.hyperparameters import with_defaults
from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Matrix, Vector
from pgengine.layout import feature_count
from pgengine.networks.architecture import Architecture, Team
from pgengine.networks.composed import TeamActor
from pgengine.replay import Transitions
from pgengine.spaces import Agents, Space
from pgengine.task import Task


@with_defaults(
    net_arch=(64, 64),
    gamma=0.95,
    tau=0.01,
    train_freq=10,
    learning_starts=2000,
    action_noise=0.3,
    learning_rate=3e-3,
    max_grad_norm=0.5,
)
class MADDPGHyperparameters(DeterministicHyperparameters):
    centralized_critic: bool = True
    """False gives each critic only its own agent's observation and action, which is independent DDPG."""


class MADDPG(Deterministic[MADDPGHyperparameters]):
    id = "maddpg"
    title = "Multi-agent DDPG"
    Hyperparameters = MADDPGHyperparameters
    supports = frozenset({"agents"})

    def __init__(self, hp: MADDPGHyperparameters, task: Task, seed: int) -> None:
        super().__init__(hp, task, seed)
        team = self.policy.actor
        assert isinstance(team, TeamActor)
        self.own_actions, self.observed = team.actions, team.inputs[-1].stop
        observations, actions = np.arange(self.observed), self.features + np.arange(self.width)
        # Each critic's columns of a batch's inputs, its own agent's action last.
        self.columns = [
            np.r_[observations, np.delete(actions, acts), actions[acts]]
            if hp.centralized_critic
            else np.r_[observations[sees], actions[acts]]
            for sees, acts in zip(team.inputs, team.actions, strict=True)
        ]

    @classmethod
    def misfit(cls, observation_space: Space, action_space: Space) -> str | None:
        if not isinstance(action_space, Agents):
            return "maddpg needs several agents"
        return super().misfit(observation_space, action_space)

    @classmethod
    def check(cls, hp: MADDPGHyperparameters, task: Task) -> None:
        super().check(hp, task)
        if hp.n_steps != 1:
            raise InvalidInput.of("hyperparameters.n_steps", "maddpg's targets take one step")

    @classmethod
    def architecture(cls, hp: MADDPGHyperparameters, task: Task) -> dict[str, Architecture | Team]:
        assert isinstance(task.observation_space, Agents)
        assert isinstance(task.action_space, Agents)
        pairs = zip(task.observation_space.spaces, task.action_space.spaces, strict=True)
        sizes = [(feature_count(sees), acts.width) for sees, acts in pairs]
        actors = tuple(hp.dense("pi", inputs, width, constants=width) for inputs, width in sizes)
        inputs = [sum(map(sum, sizes)) if hp.centralized_critic else sum(own) for own in sizes]
        return {"actor": Team(members=actors)} | {
            f"critic_{n}": hp.dense("vf", size, 1) for n, size in enumerate(inputs)
        }

    def critic_gradient(self, batch: Transitions, reward_scale: float) -> list[Vector]:
        rewards, gone = batch.next_inputs[:, self.observed : self.features].T.reshape(2, len(self.columns), -1)
        losses = []
        for n, (name, critic) in enumerate(self.critics.networks.items()):
            next_q = self.targets.networks[name].predict(batch.next_inputs.take(self.columns[n], axis=1))[:, 0]
            targets = reward_scale * rewards[n] + self.hp.gamma * (1 - gone[n]) * next_q
            losses.append(critic.regress(batch.inputs.take(self.columns[n], axis=1), targets, 1.0) ** 2)
        return losses

    def action_gradient(self, inputs: Matrix, actions: Matrix) -> tuple[Matrix, Matrix]:
        """Each agent's own critic, at its new action and the actions that the others really took."""
        values, slopes = [], []
        for critic, columns, own in zip(self.critics.networks.values(), self.columns, self.own_actions, strict=True):
            seen, width = inputs.take(columns, axis=1), own.stop - own.start
            seen[:, -width:] = actions[:, own]
            values.append(critic.forward(seen))
            slopes.append(critic.input_gradient(np.full_like(values[-1], 1 / len(seen)), width))
        return np.hstack(values), np.hstack(slopes)
