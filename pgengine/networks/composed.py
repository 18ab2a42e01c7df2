"""Actors made of other networks, on any backend."""

import itertools

import numpy as np

from pgengine.kernels.compile import Matrix, Vector, View
from pgengine.networks.architecture import Team
from pgengine.networks.interface import Actor, Backend, Flat


class Masked:
    """Adds the last columns of the inputs, which are 0 or hugely negative, to the logits.

    A masked option then has probability 0 and no gradient, so every algorithm obeys masks without knowing of them.
    """

    def __init__(self, actor: Actor, logits: int) -> None:
        self._actor, self._logits = actor, logits

    def predict(self, inputs: View) -> Matrix:
        return self.mask(self._actor.predict(inputs), inputs)

    def forward(self, inputs: View) -> Matrix:
        return self.mask(self._actor.forward(inputs), inputs)

    def backward(self, d_outputs: Matrix) -> None:
        self._actor.backward(d_outputs)

    def jvp(self, direction: Vector) -> Matrix:
        return self._actor.jvp(direction)

    def mask(self, outputs: Matrix, inputs: View) -> Matrix:
        outputs[:, : self._logits] += inputs[:, -self._logits :]
        return outputs


class TeamActor:
    """Its outputs are all the members' means, then all their log standard deviations."""

    def __init__(self, backend: Backend, team: Team, parameters: Flat, gradient: Flat) -> None:
        sizes = np.array([(0, 0, 0), *((member.size, member.inputs, member.outputs) for member in team.members)])
        edges = sizes.cumsum(axis=0).T.tolist()
        self.spans, self.inputs, self.actions = ([slice(*pair) for pair in itertools.pairwise(row)] for row in edges)
        self.members = [
            backend.network(member, parameters[span], gradient[span])
            for member, span in zip(team.members, self.spans, strict=True)
        ]

    def predict(self, inputs: View) -> Matrix:
        return _join([member.predict(inputs[:, own]) for member, own in zip(self.members, self.inputs, strict=True)])

    def forward(self, inputs: View) -> Matrix:
        return _join([member.forward(inputs[:, own]) for member, own in zip(self.members, self.inputs, strict=True)])

    def backward(self, d_outputs: Matrix) -> None:
        halves = d_outputs.reshape(len(d_outputs), 2, -1)
        for member, own in zip(self.members, self.actions, strict=True):
            member.backward(halves[:, :, own].copy().reshape(len(halves), -1))

    def jvp(self, direction: Vector) -> Matrix:
        return _join([member.jvp(direction[span]) for member, span in zip(self.members, self.spans, strict=True)])


def _join(outputs: list[Matrix]) -> Matrix:
    return np.concatenate([part.reshape(len(part), 2, -1) for part in outputs], axis=2).reshape(len(outputs[0]), -1)
