"""A whole rollout of a dense actor in compiled environments, with no Python between the steps."""

from pgengine.kernels.compile import Ints, Matrix, Matrix64, Stream, concurrent_kernel
from pgengine.kernels.dense import Dense, forward
from pgengine.kernels.distributions import sample
from pgengine.kernels.encoding import Decoding, Encoding, decode, encode, observe
from pgengine.kernels.environments import Batch, step
from pgengine.kernels.experience import Rollout


@concurrent_kernel
def roll_out(
    batch: Batch,
    encoding: Encoding,
    adapt: bool,
    net: Dense,
    choices: Ints,
    squash: int,
    mode: int,
    stream: Stream,
    decoding: Decoding,
    outputs: Matrix,
    probabilities: Matrix,
    controls: Matrix64,
    episodes: int,
    r: Rollout,
) -> int:
    """Fills `r` by the same calls, in the same order, as the general loop in `pgengine.collector`.

    Stops early once the first environment has ended `episodes`, unless that is 0. Returns the rows filled.
    """
    n_envs, width = len(batch.observations), batch.observations.shape[1]
    for start in range(0, len(r.rewards), n_envs):
        now = slice(start, start + n_envs)
        for n in range(n_envs):
            for j in range(width):
                r.observations[start + n, j] = batch.observations[n, j]
        if adapt:
            observe(encoding, batch.observations)
        encode(encoding, batch.observations, r.features[now])
        forward(net, r.features[now], net.scratch[:0], outputs)
        sample(choices, squash, mode, outputs, stream, r.actions[now], r.log_probs[now], probabilities)
        decode(decoding, r.actions[now], controls)
        step(batch, controls, r.next_observations[now], r.rewards[now], r.terminated[now], r.truncated[now])
        if episodes and (r.terminated[start] or r.truncated[start]):
            episodes -= 1
            if not episodes:
                return start + n_envs
    return len(r.rewards)
