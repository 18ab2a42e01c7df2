"""Picks what runs the networks."""

from pgengine.networks.interface import Backend
from pgengine.networks.on_kernels import KernelBackend


def backend_for(device: str, on_torch: bool) -> Backend:
    if not on_torch:
        return KernelBackend()
    from pgengine.networks.on_torch import TorchBackend  # seconds to import, and optional

    return TorchBackend(device)
