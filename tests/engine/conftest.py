import pytest
import torch

from pgengine.networks.on_kernels import KernelBackend
from pgengine.networks.on_torch import TorchBackend

_CUDA = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


@pytest.fixture(params=["kernels", "torch", _CUDA], scope="session")
def where(request):
    """Hyperparameters for each place that networks can run."""
    return {"device": "cuda"} if request.param == "cuda" else {"backend": request.param}


@pytest.fixture(scope="session")
def backend(where):
    return KernelBackend() if where.get("backend") == "kernels" else TorchBackend(where.get("device", "cpu"))
