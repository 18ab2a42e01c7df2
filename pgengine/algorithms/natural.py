"""Solving for a natural gradient without ever forming the Fisher matrix."""

from collections.abc import Callable

import numpy as np

from pgengine.kernels.compile import Vector


def conjugate_gradient(product: Callable[[Vector], Vector], b: Vector, steps: int) -> Vector:
    """Approaches the x with product(x) = b, for a symmetric positive definite product."""
    x, residual, direction = np.zeros_like(b), b, b
    size = first_size = b @ b
    for _ in range(steps):
        if size <= 1e-10 * first_size:
            break
        image = product(direction)
        curvature = direction @ image
        if not curvature > 0:
            break
        length = np.float32(size / curvature)
        x, residual = x + length * direction, residual - length * image
        size, last_size = residual @ residual, size
        direction = residual + np.float32(size / last_size) * direction
    return x
