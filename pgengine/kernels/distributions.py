"""The policy's distribution over actions, and its derivatives in the network's outputs.

It is a product of softmax choices, with `choices[k]` options each, and independent Gaussians.
A row of outputs is [all logits | means | log standard deviations]; a row of actions is [indices | continuous values].
"""

import math

import numpy as np

from pgengine.kernels.compile import Ints, Matrix, Stream, Vector, View, kernel, subroutine
from pgengine.kernels.random import between, normal, uniform

SAMPLE, GREEDY, UNIFORM = range(3)
# Where a tanh bounds a Gaussian: nowhere; on its sample; or on its mean, with the sample then clipped.
NO_SQUASH, SQUASH_SAMPLE, SQUASH_MEAN = range(3)
MASKED = -1e9  # added to the logit of an option that is not allowed
_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
# A squashed Gaussian's log standard deviation is held to the range that SAC's authors use.
LOG_STD_MIN, LOG_STD_MAX = -20.0, 2.0


@subroutine
def _softmax(logits: Vector, start: int, count: int, into: Vector) -> float:
    """Writes the probabilities to the same places of `into`, and returns log Σ exp."""
    if count == 2:  # the commonest case needs one exponential and no loop
        gap = logits[start + 1] - logits[start]
        odds = np.exp(-abs(gap))
        likelier = np.float32(1) / (np.float32(1) + odds)
        into[start], into[start + 1] = (odds * likelier, likelier) if gap > 0 else (likelier, odds * likelier)
        return float(max(logits[start], logits[start + 1])) - math.log(likelier)
    top, total = logits[start], np.float32(0)
    for j in range(start + 1, start + count):
        top = max(top, logits[j])
    for j in range(start, start + count):
        into[j] = math.exp(logits[j] - top)
        total += into[j]
    for j in range(start, start + count):
        into[j] /= total
    return float(top) + math.log(total)


@subroutine
def _gaussian(mean: float, log_std: float, noise: float, squash: int) -> tuple[float, float, float]:
    """The action that standard normal `noise` gives, its log-density, and σ·noise."""
    if squash == SQUASH_SAMPLE:
        log_std = LOG_STD_MIN if log_std < LOG_STD_MIN else LOG_STD_MAX if log_std > LOG_STD_MAX else log_std
    offset = math.exp(np.float32(log_std)) * noise
    u, log_density = mean + offset, -0.5 * noise * noise - log_std - _LOG_ROOT_2PI
    if squash == NO_SQUASH:
        return u, log_density, offset
    if squash == SQUASH_MEAN:
        u = math.tanh(mean) + offset
        return -1.0 if u < -1 else 1.0 if u > 1 else u, log_density, offset
    # log(1 − tanh²u) = 2·(log 2 − |u| − log(1 + e)), which stays exact where tanh rounds to 1.
    e = math.exp(np.float32(-2 * abs(u)))
    log_slope = 2 * (math.log(2) - abs(u) - math.log(np.float32(1 + e)))
    return math.copysign((1 - e) / (1 + e), u), log_density - log_slope, offset


@kernel
def sample(
    choices: Ints,
    squash: int,
    mode: int,
    outputs: Matrix,
    stream: Stream,
    actions: Matrix,
    log_probs: Vector,
    probabilities: Matrix,
) -> None:
    """Draws actions. `probabilities` is shaped like `outputs`, whose logits a uniform draw overwrites."""
    gaussians = actions.shape[1] - len(choices)
    for i in range(len(outputs)):
        row, p, start, total = outputs[i], probabilities[i], 0, 0.0
        for k, count in enumerate(choices):
            if mode == UNIFORM:
                for j in range(start, start + count):
                    row[j] = MASKED if row[j] < MASKED / 2 else 0
            chosen, log_sum = 0, _softmax(row, start, count, p)
            for option in range(1, count):
                chosen = option if row[start + option] > row[start + chosen] else chosen
            if mode != GREEDY:
                left = uniform(stream)
                for option in range(count):  # if rounding leaves some over, the likeliest option stands
                    left -= p[start + option]
                    if left < 0:
                        chosen = option
                        break
            actions[i, k] = chosen
            total += row[start + chosen] - log_sum
            start += count
        for k in range(gaussians):
            if mode == UNIFORM:
                action, log_density = between(stream, -1.0, 1.0), -math.log(2)
            else:
                noise = normal(stream) if mode == SAMPLE else 0.0
                action, log_density, _ = _gaussian(row[start + k], row[start + gaussians + k], noise, squash)
            actions[i, len(choices) + k] = action
            total += log_density
        log_probs[i] = total


@kernel
def evaluate(
    choices: Ints, outputs: Matrix, actions: Matrix, log_probs: Vector, entropies: Vector, scores: Matrix
) -> None:
    """log π(a), the entropy, and the score ∂log π(a)/∂outputs."""
    gaussians = actions.shape[1] - len(choices)
    for i in range(len(outputs)):
        row, score, start, total, entropy = outputs[i], scores[i], 0, 0.0, 0.0
        for k, count in enumerate(choices):
            log_sum = _softmax(row, start, count, score)
            for j in range(start, start + count):
                entropy -= score[j] * (row[j] - log_sum)
                score[j] = -score[j]
            chosen = start + int(actions[i, k])
            score[chosen] += 1
            total += row[chosen] - log_sum
            start += count
        for k in range(gaussians):
            log_std = row[start + gaussians + k]
            precision = math.exp(-log_std)
            z = (actions[i, len(choices) + k] - row[start + k]) * precision
            total -= 0.5 * z * z + log_std + _LOG_ROOT_2PI
            entropy += 0.5 + log_std + _LOG_ROOT_2PI
            score[start + k], score[start + gaussians + k] = z * precision, z * z - 1
        log_probs[i], entropies[i] = total, entropy


@kernel
def weigh(choices: Ints, outputs: Matrix, scores: Matrix, weights: Vector, bonus: float, gradient: Matrix) -> None:
    """The gradient in the outputs of the batch's mean of weight·log π(a) + bonus·entropy."""
    share = 1 / len(outputs)
    for i in range(len(outputs)):
        row, out, start = outputs[i], gradient[i], 0
        for count in choices:
            entropy = log_sum = 0.0
            if bonus:
                log_sum = _softmax(row, start, count, out)
                for j in range(start, start + count):
                    entropy -= out[j] * (row[j] - log_sum)
            for j in range(start, start + count):
                d_entropy = -out[j] * (row[j] - log_sum + entropy) if bonus else 0.0
                out[j] = share * (weights[i] * scores[i, j] + bonus * d_entropy)
            start += count
        log_stds = (start + len(row)) // 2
        for j in range(start, len(row)):
            out[j] = share * (weights[i] * scores[i, j] + (bonus if j >= log_stds else 0.0))


@kernel
def mean_kl(choices: Ints, old: Matrix, new: Matrix, scratch: Vector, gradient: Matrix) -> float:
    """The batch's mean of KL(old ‖ new), and its gradient in `new`. `scratch` is as long as a row."""
    total, share = 0.0, 1 / len(old)
    for i in range(len(old)):
        out, start = gradient[i], 0
        for count in choices:
            new_log_sum, old_log_sum = _softmax(new[i], start, count, out), _softmax(old[i], start, count, scratch)
            for j in range(start, start + count):
                total += scratch[j] * ((old[i, j] - old_log_sum) - (new[i, j] - new_log_sum))
                out[j] = share * (out[j] - scratch[j])
            start += count
        gaussians = (old.shape[1] - start) // 2
        for j in range(start, start + gaussians):
            log_ratio, precision = (
                float(old[i, j + gaussians]) - new[i, j + gaussians],
                math.exp(-new[i, j + gaussians]),
            )
            z = (float(new[i, j]) - old[i, j]) * precision
            spread = math.exp(2 * log_ratio) + z * z
            total += 0.5 * (spread - 1) - log_ratio
            out[j], out[j + gaussians] = share * z * precision, share * (1 - spread)
    return share * total


@kernel
def fisher_product(choices: Ints, outputs: Matrix, tangent: Matrix, product: Matrix) -> None:
    """The Hessian of `mean_kl(outputs, new)` in `new`, at new = outputs, times `tangent`."""
    share = 1 / len(outputs)
    for i in range(len(outputs)):
        row, t, out, start = outputs[i], tangent[i], product[i], 0
        for count in choices:
            _softmax(row, start, count, out)
            mean = 0.0
            for j in range(start, start + count):
                mean += out[j] * t[j]
            for j in range(start, start + count):
                out[j] *= share * (t[j] - mean)
            start += count
        gaussians = (len(row) - start) // 2
        for j in range(start, start + gaussians):
            out[j] = share * t[j] * math.exp(-2 * row[j + gaussians])
            out[j + gaussians] = share * 2 * t[j + gaussians]


@kernel
def reparameterise(outputs: Matrix, stream: Stream, actions: View, log_probs: Vector, offsets: Matrix) -> None:
    """Draws a = tanh(μ + σ·ε), keeping σ·ε in `offsets` for `pathwise_gradient`."""
    width = actions.shape[1]
    for i in range(len(outputs)):
        total = 0.0
        for k in range(width):
            mean, log_std = outputs[i, k], outputs[i, width + k]
            actions[i, k], log_density, offsets[i, k] = _gaussian(mean, log_std, normal(stream), SQUASH_SAMPLE)
            total += log_density
        log_probs[i] = total


@kernel
def pathwise_gradient(
    outputs: Matrix, actions: View, offsets: Matrix, d_actions: Matrix, temperature: float, gradient: Matrix
) -> None:
    """The gradient in the outputs of the batch's mean of d_actions·a − temperature·log π(a), with ε held fixed."""
    width, share = actions.shape[1], 1 / len(outputs)
    for i in range(len(outputs)):
        for k in range(width):
            a = actions[i, k]
            d_mean = d_actions[i, k] * (1 - a * a) - 2 * temperature * a
            free = LOG_STD_MIN <= outputs[i, width + k] <= LOG_STD_MAX
            gradient[i, k] = share * d_mean
            gradient[i, width + k] = share * (d_mean * offsets[i, k] + temperature) if free else 0.0
