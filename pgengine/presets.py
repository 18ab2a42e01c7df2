"""Tuned settings, so that a job that names only an environment and an algorithm learns."""

from typing import Any, NamedTuple


class Preset(NamedTuple):
    total_steps: int
    hyperparameters: dict[str, Any]

    def beyond_tables(self) -> "Preset":
        """A table's step sizes would wreck a network, or a policy that is already good. Keeps what defines the task."""
        if self.hyperparameters.get("net_arch") != "tabular":
            return self
        kept = ("gamma", "objective", "policy_averaging", "action_masking")
        return self._replace(
            hyperparameters={name: value for name, value in self.hyperparameters.items() if name in kept}
        )


def _tuned(total_steps: int, *shared: dict[str, Any], **hyperparameters: Any) -> Preset:
    return Preset(total_steps, {name: value for part in (*shared, hyperparameters) for name, value in part.items()})


def _decaying(start: float) -> dict[str, Any]:
    """Not to 0, or a job that is resumed with more steps would learn nothing."""
    return {"type": "linear", "start": start, "end": round(start / 10, 12)}


def _fading(start: float) -> dict[str, Any]:
    return {"type": "linear", "start": start, "end": 0.0}


_SMALL_PPO = {"n_envs": 8, "n_steps": 128, "batch_size": 256, "learning_rate": _decaying(1e-3)}
_QUICK_PPO = {"net_arch": [32, 32], "n_envs": 16}
_SMALL_REPLAY = {"net_arch": [64, 64], "batch_size": 128, "learning_rate": 2e-3, "gamma": 0.98, "tau": 0.02}
_TABLE = {"net_arch": "tabular", "norm_reward": False, "normalize_advantage": False}
# The best policy is stochastic and the value is flat around it, so only a quiet gradient finds it.
_CORRIDOR = _TABLE | {"gamma": 1, "n_envs": 256, "optimizer": "sgd", "learning_rate": _decaying(0.006)}
_GRIDWORLD = _TABLE | {"gamma": 1, "n_envs": 64, "max_grad_norm": 1, "learning_rate": _decaying(0.05)}
# The entropy bonus keeps the cycles from reaching the corners, where a softmax stalls.
_GAME = _TABLE | {"gamma": 0, "n_envs": 1, "n_steps": 32, "learning_rate": 0.03, "ent_coef": 0.02}
_GAME |= {"policy_averaging": True, "optimizer": "adam"}
_QUEUE = {"net_arch": "tabular", "objective": "average_reward", "gae_lambda": 0.5, "learning_rate": _decaying(0.03)}
# Raw advantages under a fading entropy bonus: soft policy iteration, which tries every action for long enough.
_TOY_TEXT = _TABLE | _SMALL_PPO | {"n_epochs": 4, "gae_lambda": 0, "learning_rate": 0.1, "ent_coef": _fading(1)}

_BY_ENVIRONMENT = {
    "CartPole-v1": {
        "ppo": _tuned(50_000, _QUICK_PPO, n_steps=16, batch_size=256, n_epochs=5, learning_rate=_decaying(4e-3)),
        "a2c": _tuned(100_000, n_steps=16, learning_rate=_decaying(1e-3)),
        "trpo": _tuned(50_000, n_envs=2, n_steps=512, batch_size=256),
        "reinforce": _tuned(300_000),
        "reinforce_baseline": _tuned(200_000),
        "actor_critic": _tuned(200_000),
        "finite_difference": _tuned(300_000),
        "ppg": _tuned(100_000, n_policy_iterations=16),
        "a3c": _tuned(200_000),
        "impala": _tuned(200_000),
        "acer": _tuned(100_000),
        "acktr": _tuned(60_000),
        "svpg": _tuned(500_000),
        "sac": _tuned(20_000, _SMALL_REPLAY, gamma=0.99),
    },
    "Acrobot-v1": {
        "ppo": _tuned(200_000, _QUICK_PPO, n_steps=32, batch_size=128, n_epochs=3, learning_rate=_decaying(2.4e-3))
    },
    "Pendulum-v1": {
        "ppo": _tuned(200_000, _SMALL_PPO, n_steps=256, gamma=0.95, norm_obs=False, learning_rate=_decaying(2e-3)),
        "sac": _tuned(10_000, _SMALL_REPLAY),
        "td3": _tuned(10_000, _SMALL_REPLAY),
        "ddpg": _tuned(10_000, _SMALL_REPLAY),
        "dpg": _tuned(1_000_000, learning_rate=_decaying(1e-3)),
        "d4pg": _tuned(10_000, _SMALL_REPLAY),
    },
    "MountainCar-v0": {"ppo": _tuned(1_000_000, n_envs=16, n_steps=16, n_epochs=4, gae_lambda=0.98)},
    "MountainCarContinuous-v0": {"ppo": _tuned(200_000, _SMALL_PPO, gamma=0.999, log_std_init=0.0)},
    "FrozenLake-v1": {
        "ppo": _tuned(
            500_000, _TOY_TEXT, n_steps=256, gae_lambda=0.3, learning_rate=_decaying(0.03), ent_coef=_fading(0.005)
        )
    },
    "CliffWalking-v1": {"ppo": _tuned(300_000, _TOY_TEXT)},
    # Without masks, so that queries need none either. They are still obeyed if given.
    "Taxi-v4": {"ppo": _tuned(1_000_000, _TOY_TEXT, n_envs=16, batch_size=512, action_masking=False)},
    "mpe/simple_speaker_listener-v4": {"maddpg": _tuned(60_000)},
    "pgengine/ShortCorridor-v0": {
        "reinforce": _tuned(4_000_000, _CORRIDOR, baseline="mean"),
        "reinforce_baseline": _tuned(4_000_000, _CORRIDOR, critic_learning_rate=0.03),
    },
    "pgengine/AliasedGridworld-v0": {
        "reinforce": _tuned(1_000_000, _GRIDWORLD, baseline="mean"),
        "reinforce_baseline": _tuned(1_000_000, _GRIDWORLD, critic_learning_rate=0.1),
    },
    "pgengine/RockPaperScissors-v0": {
        "reinforce": _tuned(600_000, _GAME),
        "reinforce_baseline": _tuned(600_000, _GAME),
        "actor_critic": _tuned(600_000, _GAME),
        "a2c": _tuned(600_000, _GAME),
        "ppo": _tuned(600_000, _GAME, n_epochs=1),
    },
    "pgengine/AccessControl-v0": {
        "actor_critic": _tuned(2_000_000, _QUEUE, critic_learning_rate=0.02),
        "a2c": _tuned(2_000_000, _QUEUE, n_steps=32, optimizer="adam"),
        "ppo": _tuned(1_000_000, _SMALL_PPO, _QUEUE, n_epochs=2),
    },
    "pgengine/LQR-v0": {
        "finite_difference": _tuned(
            1_000_000, gamma=1, n_envs=2, epsilon=0.01, norm_obs=False, max_grad_norm=1, learning_rate=_decaying(0.05)
        )
    },
    "pgengine/Arm6DOF-v0": {"ppo": _tuned(500_000, _SMALL_PPO, n_envs=16, n_epochs=8, gamma=0.95)},
}
PRESETS = {(environment, name): tuned for environment, row in _BY_ENVIRONMENT.items() for name, tuned in row.items()}
REMOTE: dict[str, dict[str, Any]] = {"a2c": {"n_steps": 64, "gae_lambda": 0.95}, "impala": {"n_steps": 64}}
"""Where an algorithm's defaults count on several environments."""


def preset(environment_id: str | None, algorithm_id: str) -> Preset:
    """The tuned settings for the pair, or none, which leaves the algorithm's defaults."""
    return PRESETS.get((environment_id or "", algorithm_id), Preset(100_000, {}))
