"""A policy's distribution over one action space."""

from typing import Literal, NamedTuple

import numpy as np

from pgengine.kernels import distributions, encoding
from pgengine.kernels.compile import Matrix, Matrix64, Stream, Vector, View64
from pgengine.spaces import Space

Squash = Literal["none", "sample", "mean"]
_SQUASHES = {"none": distributions.NO_SQUASH, "sample": distributions.SQUASH_SAMPLE, "mean": distributions.SQUASH_MEAN}


def softmax(logits: Matrix) -> tuple[Matrix, Matrix]:
    """Each row's probabilities and their logarithms, for methods that sum over all options."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    weights = np.exp(shifted)
    totals = weights.sum(axis=1, keepdims=True)
    return weights / totals, shifted - np.log(totals)


class Sample(NamedTuple):
    actions: Matrix
    log_probs: Vector
    probabilities: Matrix
    """Of each discrete option, in the places of the logits."""


class Likelihood(NamedTuple):
    """The distributions that `outputs` stand for, seen at given actions."""

    outputs: Matrix
    log_probs: Vector
    entropies: Vector
    scores: Matrix
    """∂log π(a)/∂outputs."""


class Distribution:
    """A softmax for each discrete column and a Gaussian for each continuous one.

    Where a column has both bounds, the Gaussian's −1 and 1 stand for them, so that its scale does not matter.
    """

    def __init__(self, space: Space, squash: Squash = "none") -> None:
        choices, low, high = space.columns
        self.squash, self.width = _SQUASHES[squash], space.width
        self.choices = choices[choices > 0]
        self.logits, self.gaussians = int(choices.sum()), int((choices == 0).sum())
        self.outputs = self.logits + 2 * self.gaussians

        stretched = (choices == 0) & np.isfinite(low) & np.isfinite(high)
        start, end = np.where(stretched, low, -1.0), np.where(stretched, high, 1.0)
        centre, radius = (start + end) / 2, (end - start) / 2
        # A column with one bound starts out one unit inside it, where its actions are not all clipped.
        centre = np.where(np.isfinite(low) == np.isfinite(high), centre, np.where(np.isfinite(low), low + 1, high - 1))
        sources = np.argsort(np.argsort(choices == 0, kind="stable"))  # discrete columns are drawn first
        self.decoding = encoding.Decoding(sources, np.column_stack([centre, radius, low, high]))
        self.scaling = centre[choices == 0], np.where(radius > 0, radius, 1.0)[choices == 0]
        """The Gaussians' centres and radii."""
        self.log_volume = float(np.log(self.scaling[1]).sum())
        """What a log-density loses on the way to the environment's units."""

    def sample(self, outputs: Matrix, mode: int, stream: Stream) -> Sample:
        n = len(outputs)
        drawn = Sample(np.empty((n, self.width), np.float32), np.empty(n, np.float32), np.empty_like(outputs))
        distributions.sample(self.choices, self.squash, mode, outputs, stream, *drawn)
        return drawn

    def controls(self, actions: Matrix) -> Matrix64:
        """Drawn actions as rows of the action space: in its units, and inside its bounds."""
        controls = np.empty(actions.shape)
        encoding.decode(self.decoding, actions, controls)
        return controls

    def actions(self, controls: View64) -> Matrix:
        """Rows of the action space as they would have been drawn."""
        actions = np.empty(controls.shape, np.float32)
        ranges = self.decoding.ranges
        radius = np.where(ranges[:, encoding.RADIUS] > 0, ranges[:, encoding.RADIUS], 1.0)
        actions[:, self.decoding.sources] = (controls - ranges[:, encoding.CENTRE]) / radius
        return actions

    def likelihood(self, outputs: Matrix, actions: Matrix) -> Likelihood:
        n = len(outputs)
        if actions.shape != (n, self.width):
            raise ValueError(f"expected actions of shape {(n, self.width)}, got {actions.shape}")
        return self._squashed_likelihood(outputs, actions) if self.squash else self._plain_likelihood(outputs, actions)

    def _plain_likelihood(self, outputs: Matrix, actions: Matrix) -> Likelihood:
        n = len(outputs)
        log_probs, entropies, scores = np.empty(n, np.float32), np.empty(n, np.float32), np.empty_like(outputs)
        distributions.evaluate(self.choices, outputs, actions, log_probs, entropies, scores)
        return Likelihood(outputs, log_probs, entropies, scores)

    def _squashed_likelihood(self, outputs: Matrix, actions: Matrix) -> Likelihood:
        """That of the Gaussian before the tanh, which has the same score. Its entropy and density stand as they are."""
        assert self.squash == distributions.SQUASH_SAMPLE
        held, edge = outputs.copy(), np.float32(1 - 2**-24)
        held[:, self.gaussians :] = outputs[:, self.gaussians :].clip(
            distributions.LOG_STD_MIN, distributions.LOG_STD_MAX
        )
        likelihood = self._plain_likelihood(held, np.arctanh(actions.clip(-edge, edge)))
        likelihood.scores[held != outputs] = 0
        return likelihood

    def gradient(self, likelihood: Likelihood, weights: Vector, ent_coef: float = 0.0) -> Matrix:
        """The policy gradient at the outputs: the mean of wᵢ·∇log π(aᵢ|sᵢ) + ent_coef·∇entropy.

        Every likelihood-ratio method is this, with weights of its own.
        """
        if weights.shape != likelihood.log_probs.shape:
            raise ValueError(f"expected weights of shape {likelihood.log_probs.shape}, got {weights.shape}")
        d_outputs = np.empty_like(likelihood.scores)
        distributions.weigh(self.choices, likelihood.outputs, likelihood.scores, weights, ent_coef, d_outputs)
        return d_outputs

    def kl(self, old: Matrix, new: Matrix) -> tuple[float, Matrix]:
        """The mean of KL(old ‖ new), and its gradient in `new`."""
        gradient = np.empty_like(old)
        return distributions.mean_kl(self.choices, old, new, np.empty(self.outputs, np.float32), gradient), gradient

    def fisher_product(self, outputs: Matrix, tangent: Matrix) -> Matrix:
        """The batch's mean Fisher matrix in the outputs, times `tangent`."""
        product = np.empty_like(outputs)
        distributions.fisher_product(self.choices, outputs, tangent, product)
        return product
