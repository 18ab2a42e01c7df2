"""Actors that collect side by side, each with a copy of the policy that is a fixed number of updates old."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from pgengine.collector import Collector, Tally
from pgengine.kernels.experience import Rollout
from pgengine.networks.weights import Alongside, Weights
from pgengine.policy import Policy
from pgengine.state import State, Stateful


class _Actor(Stateful):
    saved = ("collector", "policy", "copied", "steps", "busy")

    def __init__(self, learner: Policy, make: Callable[[Policy], Collector]) -> None:
        self.policy = Policy(learner.info, Weights(learner.weights.backend, actor=learner.info.network))
        self.collector, self.copied = make(self.policy), Alongside(learner.weights)
        self.steps = self.collector.rollout._asdict()
        del self.steps["following"]  # the environments' own
        self.busy, self.future = False, Future[Rollout]()
        self.future.set_result(self.collector.rollout)


class ActorPool(Stateful):
    """The learner takes the actors' rollouts strictly in turn, and an actor copies the weights right after the update
    on its own. So each rollout lags by one update for every other actor, however fast any of them runs.
    """

    saved = ("tally", "turn", "actors")

    def __init__(self, learner: Policy, count: int, make: Callable[[int, Policy], Collector]) -> None:
        self.learner, self.tally, self.turn = learner, Tally(), count - 1
        self.actors = {number: _Actor(learner, partial(make, number)) for number in range(count)}
        self._threads = ThreadPoolExecutor(count)

    @property
    def steps(self) -> int:
        return self.tally.steps

    @property
    def stale_weights(self) -> Alongside:
        """All the learner's weights, as they were when the last rollout began."""
        return self.actors[self.turn].copied

    @property
    def restored_exactly(self) -> bool:
        return all(actor.collector.restored_exactly for actor in self.actors.values())

    def collect(self, mode: int) -> Rollout:
        weights = self.learner.weights
        for actor in self.actors.values():
            if not actor.busy:
                actor.copied.values[:] = weights.backend.read(weights.parameters)
                weights.backend.write(actor.policy.weights.parameters, actor.copied.values[weights.spans["actor"]])
                actor.policy.encoder.moments[:] = self.learner.encoder.moments
                actor.busy, actor.future = True, self._threads.submit(actor.collector.play, mode)
        self.turn = (self.turn + 1) % len(self.actors)
        actor = self.actors[self.turn]
        rollout, actor.busy = actor.future.result(), False
        actor.collector.count(rollout, self.tally)
        self.learner.encoder.observe(rollout.observations)
        return rollout

    def metrics(self) -> dict[str, float]:
        return self.tally.metrics()

    def state_dict(self) -> State:
        for actor in self.actors.values():
            actor.future.result()  # rollouts that are under way are finished, and saved
        return super().state_dict()

    def close(self) -> None:
        self._threads.shutdown()
        for actor in self.actors.values():
            actor.collector.close()
