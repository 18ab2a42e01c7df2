"""What algorithms may ask of a network. Arrays are NumPy on both sides, wherever the arithmetic is done."""

from typing import Any, Literal, Protocol

from pgengine.kernels.compile import Matrix, Vector, View
from pgengine.networks.architecture import Architecture

BackendName = Literal["kernels", "torch"]
# A backend's own flat float32 array, which only that backend looks into.
Flat = Any


class Actor(Protocol):
    """Rows of inputs may be wider than the network, which reads their first columns."""

    def predict(self, inputs: View) -> Matrix:
        """The outputs, one row for each row of inputs."""

    def forward(self, inputs: View) -> Matrix:
        """The outputs, keeping what the methods below need until the next `forward`."""

    def backward(self, d_outputs: Matrix) -> None:
        """Sets the network's gradient to that of Σ d_outputs·outputs."""

    def jvp(self, direction: Vector) -> Matrix:
        """How the outputs change as the flat parameters move along `direction`."""


class Network(Actor, Protocol):
    """It can be a critic too."""

    def regress(self, inputs: View, targets: Vector, coefficient: float) -> Vector:
        """`forward` and `backward` in one, for −coefficient·mean (target − output)². Returns target − output."""

    def input_gradient(self, d_outputs: Matrix, columns: int) -> Matrix:
        """The gradient of Σ d_outputs·outputs in the last `columns` inputs."""


class Backend(Protocol):
    """Makes networks, and does arithmetic on their flat parameters. Updates are as in `kernels.optimizers`."""

    name: BackendName

    def network(self, architecture: Architecture, parameters: Flat, gradient: Flat) -> Network: ...

    def zeros(self, size: int) -> Flat: ...

    def read(self, flat: Flat) -> Vector:
        """A copy."""

    def write(self, flat: Flat, values: Vector) -> None: ...

    def norm(self, flat: Flat) -> float: ...

    def blend(self, target: Flat, source: Flat, tau: float) -> None: ...

    def sgd(self, parameters: Flat, gradient: Flat, rate: float) -> None: ...

    def rmsprop(
        self, parameters: Flat, gradient: Flat, square: Flat, scale: float, rate: float, decay: float, epsilon: float
    ) -> None: ...

    def adam(
        self,
        parameters: Flat,
        gradient: Flat,
        mean: Flat,
        square: Flat,
        scale: float,
        rate: float,
        count: int,
        beta1: float,
        beta2: float,
        epsilon: float,
    ) -> None: ...
