"""A sum tree: node i is the sum of nodes 2i and 2i + 1, and the leaves are the second half of the array."""

from pgengine.kernels.compile import Ints, Stream, Vector64, kernel
from pgengine.kernels.random import uniform


@kernel
def assign(tree: Vector64, places: Ints, values: Vector64) -> None:
    for i in range(len(places)):
        node = len(tree) // 2 + places[i]
        tree[node] = values[i]
        while node > 1:
            node //= 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]  # summed afresh, so that no rounding builds up


@kernel
def draw(tree: Vector64, stream: Stream, places: Ints) -> None:
    """In proportion to the leaves, one from each equal share of their total."""
    for i in range(len(places)):
        node, left = 1, (i + uniform(stream)) / len(places) * tree[1]
        while node < len(tree) // 2:
            node *= 2
            if left >= tree[node] and tree[node + 1] > 0:
                left, node = left - tree[node], node + 1
        places[i] = node - len(tree) // 2
