"""One episode of a policy, for people to watch."""

import base64
import io
import math
import time
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from pydantic import StrictBool

from pgengine.envs.catalogue import EnvironmentSpec, make_env
from pgengine.envs.gymnasium_spaces import from_gymnasium
from pgengine.errors import InvalidInput
from pgengine.layout import require_fit
from pgengine.policy import Policy
from pgengine.task import Task
from pgengine.validation import Model, Seed, whole

_MOST_NUMBERS, _MOST_FRAMES, _MOST_FRAME_BYTES, _LONGEST_SIDE = 256, 251, 4 * 2**20, 600
Ending = Literal["terminated", "truncated", "max_steps", "time_limit"]


class PlayRequest(Model):
    environment: EnvironmentSpec | None = None
    """By default the one that the policy was trained in."""
    seed: Seed | None = None
    deterministic: StrictBool | None = None
    """True for the likeliest action, false to sample; by default, whichever scored better."""
    max_steps: Annotated[int, whole(1, 2000)] = 500
    render: StrictBool = True


class PlayedStep(Model):
    """What takes over 256 numbers is null."""

    observation: Any
    """What the policy saw before it acted."""
    action: Any
    probabilities: list[float] | None
    reward: float


class Frame(Model):
    step: int
    """How many steps had been taken."""
    image: str
    """WebP, as a data URL."""


class Episode(Model):
    environment: str
    seed: int
    deterministic: bool
    total_reward: float
    ended: Ending
    """The first two are the environment's doing; `time_limit` means that the server's seconds for it ran out."""
    steps: list[PlayedStep]
    frames: list[Frame]
    """Evenly spaced, and the last."""
    steps_per_second: float
    """The pace at which the environment is meant to be watched."""
    no_frames_reason: str | None


class _Camera:
    """Takes every picture at first, and every second one each time that they become too many."""

    def __init__(self, spec: EnvironmentSpec, render: bool) -> None:
        self.env, self.frames, self._every = make_env(spec), list[Frame](), 1
        self.trouble = None if render else "none were asked for"
        if render and "rgb_array" not in self.env.metadata.get("render_modes", ()):
            self.trouble = "this environment draws no pictures"
        elif render:
            self.env.close()
            self.env = make_env(spec, render=True)

    def take(self, step: int, *, last: bool = False) -> None:
        if self.trouble or (step % self._every and not last):
            return
        from PIL import Image  # the API reads this module's models, and draws nothing

        try:
            image = Image.fromarray(np.asarray(self.env.render(), np.uint8))
        except Exception as error:  # such as for want of a display
            lacking = isinstance(error, gymnasium.error.DependencyNotInstalled)
            self.frames = []
            self.trouble = (
                "pgengine's 'render' extra is not installed" if lacking else f"drawing failed: {error!r:.500}"
            )
            return
        image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        image.save(file := io.BytesIO(), "WEBP", quality=80, method=0)
        if len(self.frames) >= _MOST_FRAMES or sum(len(frame.image) for frame in self.frames) > _MOST_FRAME_BYTES:
            self.frames, self._every = self.frames[::2], 2 * self._every
        if last or step % self._every == 0:
            url = f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
            self.frames.append(Frame(step=step, image=url))


def play(policy: Policy, request: PlayRequest, seconds: float = math.inf) -> Episode:
    """The same request and seed give the same episode, unless `seconds` cut it short."""
    assert request.environment
    info, deadline = policy.info, time.monotonic() + seconds
    seed = int(np.random.default_rng().integers(2**31)) if request.seed is None else request.seed
    deterministic = info.deterministic if request.deterministic is None else request.deterministic
    camera, draws = _Camera(request.environment, request.render), np.random.default_rng(seed)
    steps, states = list[PlayedStep](), list[Any]()
    with camera.env as env:
        observations, actions = from_gymnasium(env.observation_space), from_gymnasium(env.action_space)
        require_fit(info, Task(None, observations, actions, None), request.environment.id)
        observation, extras = env.reset(seed=seed % 2**31)  # many simulators take no larger seed
        camera.take(0)
        ended: Ending | None = None
        while not ended:
            row = np.array(observations.flatten(observation), np.float64).reshape(1, -1)
            bias = policy.mask_bias([extras["action_mask"]] if info.masked and "action_mask" in extras else None)
            drawn = policy.decide(row, deterministic, int(draws.integers(2**63)), bias, states)
            states = [] if drawn.states is None else list(drawn.states)
            controls = policy.distribution.controls(drawn.actions)
            observation, reward, terminated, truncated, extras = env.step(actions.unflatten(controls[0]))
            if not math.isfinite(amount := float(np.asarray(reward).item())):
                raise InvalidInput.of("environment", f"its reward was NaN or infinite at step {len(steps) + 1}")
            chances = None if policy.distribution.gaussians else drawn.probabilities[0].tolist()
            steps.append(
                PlayedStep(
                    observation=observations.dump(row)[0] if observations.width <= _MOST_NUMBERS else None,
                    action=actions.dump(controls)[0] if actions.width <= _MOST_NUMBERS else None,
                    probabilities=chances if len(chances or ()) <= _MOST_NUMBERS else None,
                    reward=amount,
                )
            )
            endings: dict[Ending, Any] = {"terminated": terminated, "truncated": truncated}
            endings |= {"max_steps": len(steps) == request.max_steps, "time_limit": time.monotonic() > deadline}
            ended = next((name for name, happened in endings.items() if happened), None)
            camera.take(len(steps), last=ended is not None)
    return Episode(
        environment=request.environment.id,
        seed=seed,
        deterministic=deterministic,
        total_reward=sum(step.reward for step in steps),
        ended=ended,
        steps=steps,
        frames=camera.frames,
        steps_per_second=env.metadata.get("render_fps") or 10,
        no_frames_reason=camera.trouble,
    )
