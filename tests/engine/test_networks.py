import os
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import llvmlite.binding
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pgengine.crew import Crew, together
from pgengine.errors import Diverged
from pgengine.kernels import simd, tiles
from pgengine.networks.architecture import Architecture
from pgengine.networks.on_kernels import KernelBackend
from pgengine.networks.optimizer import Optimizer
from pgengine.networks.torch_layers import linear
from pgengine.networks.weights import Weights
from pgengine.state import prefixed
from pgengine.trainer import Trainer
from tests.engine.probes import quick_spec
from tests.engine.reference import assert_close, gradients, leaves, network

widths = st.sampled_from([1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 48, 64, 65, 100])
batches = st.sampled_from([1, 2, 3, 4, 5, 6, 7, 8, 9, 37, 256, 257, 600])
architectures = st.builds(
    Architecture,
    inputs=widths,
    hidden=st.lists(widths, max_size=3).map(tuple),
    outputs=widths,
    activation=st.sampled_from(["tanh", "relu"]),
    constants=st.integers(0, 3),
    bias=st.booleans(),
)


def build(backend, architecture, rng):
    weights = Weights(backend, net=architecture)
    random = {name: rng.uniform(-1, 1, slot.shape) / slot.shape[-1] ** 0.5 for name, slot in architecture.slots.items()}
    weights.load_state_dict(prefixed("net", random))
    return weights


@given(rows=batches, inner=widths, columns=widths, transposed=st.booleans())
def test_a_product_is_right_and_writes_nothing_outside_its_result(rows, inner, columns, transposed):
    rng = np.random.default_rng(0)
    a = (
        rng.standard_normal((inner, rows), np.float32).T
        if transposed
        else rng.standard_normal((rows, inner), np.float32)
    )
    b, room = rng.standard_normal((inner, columns), np.float32), np.full((rows + 2, columns + 2), 7, np.float32)
    c = room[1:-1, 1:-1]
    tiles.multiply(a, b, c, simd.STORE, c)
    assert_close(c, a.astype(float) @ b, 1e-5)
    c[:] = 7
    assert (room == 7).all()


def test_tanh_is_as_exact_as_float32_stays_within_one_and_keeps_nan():
    x = np.concatenate([np.linspace(-12, 12, 2_000_001), np.geomspace(1e-30, 1e30, 999), [np.inf, np.nan]])
    x = x.astype(np.float32)[None]
    y = np.zeros_like(x)
    tiles.multiply(np.ones((1, 1), np.float32), x, y, simd.ADD_TANH, y)
    np.testing.assert_allclose(y, np.tanh(x.astype(float)), rtol=5e-7)
    assert np.nanmax(abs(y)) <= 1


@given(architecture=architectures, batch=batches, columns=st.integers(1, 12))
def test_outputs_and_derivatives_are_autograds(backend, architecture, batch, columns):
    rng = np.random.default_rng(batch)
    weights, columns = build(backend, architecture, rng), min(columns, architecture.inputs)
    net, named = weights.networks["net"], leaves(weights.state_dict())
    x = rng.standard_normal((batch, architecture.inputs), np.float32)
    d_outputs = rng.standard_normal((batch, architecture.outputs + architecture.constants), np.float32)
    inputs = leaves({"x": x})
    expected = network(named, "net", inputs["x"], architecture.activation)
    objective = (expected * torch.tensor(d_outputs)).sum()

    assert_close(net.forward(x), expected)
    assert_close(net.predict(x[::-1].copy())[::-1], expected)  # and must not disturb what `forward` kept
    net.backward(d_outputs)
    assert_close(weights.named(weights.gradient), gradients(objective, named))
    assert_close(net.input_gradient(d_outputs, columns), gradients(objective, inputs)["x"][:, -columns:])

    along = build(KernelBackend(), architecture, rng)
    _, tangent = torch.autograd.functional.jvp(
        lambda *values: network(dict(zip(named, values, strict=True)), "net", x, architecture.activation),
        tuple(named.values()),
        tuple(leaves(along.state_dict()).values()),
    )
    assert_close(net.jvp(along.parameters), tangent)


@given(architecture=architectures, batch=batches)
def test_a_rows_bits_do_not_depend_on_its_batch(architecture, batch):
    rng = np.random.default_rng(0)
    net, x = (
        build(KernelBackend(), architecture, rng).networks["net"],
        rng.standard_normal((batch, architecture.inputs), np.float32),
    )
    assert (net.predict(x)[-1] == net.predict(x[-1:])[0]).all()


def test_wrong_shapes_never_reach_a_kernel():
    net = build(
        KernelBackend(), Architecture(inputs=3, hidden=(4,), outputs=2, activation="tanh"), np.random.default_rng(0)
    )
    net = net.networks["net"]
    with pytest.raises(ValueError, match="3 inputs"):
        net.forward(np.zeros((5, 2), np.float32))
    net.forward(np.zeros((5, 3), np.float32))
    with pytest.raises(ValueError, match="d_outputs"):
        net.backward(np.zeros((6, 2), np.float32))
    with pytest.raises(ValueError, match="float32"):
        net.predict(np.zeros((5, 3), np.int32))
    with pytest.raises(TypeError, match="No matching definition"):  # rather than a compilation
        net.jvp(np.zeros(net.dense.parameters.shape))


@pytest.mark.parametrize("max_norm", [None, 0.5])
@pytest.mark.parametrize("method", ["adam", "rmsprop", "sgd"])
def test_optimisers_are_torchs(backend, method, max_norm):
    rng, architecture = np.random.default_rng(0), Architecture(inputs=3, hidden=(5,), outputs=2, activation="tanh")
    weights = build(backend, architecture, rng)
    ours, named = Optimizer(weights, method, max_norm, epsilon=1e-3), leaves(weights.state_dict())
    kind = {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop, "sgd": torch.optim.SGD}[method]
    theirs = kind(named.values(), lr=0.01, maximize=True, **({} if method == "sgd" else {"eps": 1e-3}))
    for _ in range(20):
        gradient = build(KernelBackend(), architecture, rng).state_dict()
        weights.assign(weights.gradient, gradient)
        for name, leaf in named.items():
            leaf.grad = torch.tensor(gradient[name], dtype=torch.float64)
        norm = torch.nn.utils.clip_grad_norm_(named.values(), max_norm or np.inf)
        theirs.step()
        assert ours.step(0.01) == pytest.approx(norm.item())
    assert_close(weights.state_dict(), {name: leaf.detach().numpy() for name, leaf in named.items()}, 1e-5)


def test_a_nan_gradient_is_named_and_never_applied(backend):
    architecture = Architecture(inputs=1, hidden=(), outputs=1, activation="tanh")
    weights = Weights(backend, actor=architecture, critic=architecture)
    weights.gradient[weights.spans["critic"]][0] = np.nan
    with pytest.raises(Diverged, match="the gradient of the critic became"):
        Optimizer(weights, "adam", 0.5, 1e-8).step(1.0)
    assert not backend.read(weights.parameters).any()


@given(architectures.filter(lambda each: each.hidden), st.sampled_from([24, 37, 300]), st.integers(2, 4))
@settings(max_examples=12)
def test_other_threads_share_large_products_without_changing_a_bit(architecture, rows, cores):
    fields = {name: getattr(architecture, name) for name in Architecture.model_fields}
    architecture = Architecture(**fields | {"hidden": (*architecture.hidden, 250, 200)})
    rng, crew, passes = np.random.default_rng(0), Crew(cores), []
    weights = build(KernelBackend(), architecture, rng)
    net, inputs = weights.networks["net"], rng.standard_normal((rows, architecture.inputs), np.float32)
    for _ in range(4):  # the second tries help
        with crew.shift():
            for _ in range(3):
                net.backward(outputs := net.forward(inputs))
                passes.append((outputs.tobytes(), weights.gradient.tobytes()))
    assert len(set(passes)) == 1
    assert crew.pace[True] > 0


@pytest.mark.parametrize("algorithm", ["sac", "td3", "ppo"])
def test_twin_networks_run_at_once_without_changing_a_bit(algorithm, monkeypatch):
    monkeypatch.setattr("pgengine.crew._LEAST_GAIN", 0)  # so that help is kept however busy the machine is
    settings = {"net_arch": [200, 200], "batch_size": 200} | ({"n_steps": 200} if algorithm == "ppo" else {})
    states = set()
    for cores in (1, 2, 3):
        trainer = Trainer(quick_spec("Pendulum-v1", algorithm, 10**6, cores=cores, **settings))
        while trainer.steps < (800 if algorithm == "ppo" else trainer.algorithm.hp.learning_starts + 8):
            trainer.advance(0)
        assert (trainer.crew.pace[True] > 0) == (cores > 1)
        states.add(trainer.state())
    assert len(states) == 1


@pytest.mark.parametrize(
    ("stalls", "least", "most"), [((), 2, 3), ([10], 2, 4), (range(10, 15), 5, 16), (range(70), 67, 68)]
)
def test_help_is_kept_while_it_pays_and_is_soon_back_after_a_stall(stalls, least, most, monkeypatch):
    """Counts the unhelped of 70 shifts, on a clock by which help halves the time, and a stall makes it tenfold."""
    crew, clock, unhelped = Crew(2), SimpleNamespace(now=0.0), 0
    monkeypatch.setattr("pgengine.crew.time", SimpleNamespace(perf_counter=lambda: clock.now))
    architecture = Architecture(inputs=200, hidden=(200,), outputs=1, activation="relu")
    net = build(KernelBackend(), architecture, np.random.default_rng(0)).networks["net"]
    for shift in range(70):
        with crew.shift():
            net.predict(np.zeros((200, 200), np.float32))
            helped = "_serve" in "".join(thread.name for thread in threading.enumerate())
            clock.now += (10 if shift in stalls else 1) if helped else 2
            unhelped += not helped
    assert least <= unhelped <= most


def test_a_call_on_another_thread_has_its_callers_error_state_and_raises_there():
    crew, started, threads = Crew(2), threading.Event(), []
    crew.pace[True] = 1.0

    def overflow():
        threads.append(threading.current_thread())
        started.set()
        return np.float32(1e38) * np.float32(10)

    with crew.shift(), np.errstate(over="raise"), pytest.raises(FloatingPointError):
        together(lambda: started.wait(10), overflow)
    assert threads != [threading.current_thread()]


def test_one_network_answers_several_threads_at_once():
    rng = np.random.default_rng(0)
    architecture = Architecture(inputs=8, hidden=(99, 99), outputs=2, activation="tanh")
    net = build(KernelBackend(), architecture, rng).networks["net"]
    batches = rng.standard_normal((200, 256, 8), np.float32)
    with ThreadPoolExecutor(4) as threads:
        assert np.array_equal(list(threads.map(net.predict, batches)), list(map(net.predict, batches)))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names features of x86")
@pytest.mark.parametrize(("lanes", "features"), [(4, "+sse2"), (8, "+avx,+avx2,+fma"), (16, "+avx512f,+fma")])
def test_the_kernels_agree_with_numpy_at_each_vector_width(lanes, features):
    host = llvmlite.binding.get_host_cpu_features()
    if not all(host[name[1:]] for name in features.split(",")):
        pytest.skip("this CPU lacks them")
    # Numba keys its cache on both settings, so these builds and the host's cannot be mixed up.
    forced = {} if lanes == simd.LANES else {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, Path(__file__).with_name("vector_width.py")]
    assert subprocess.check_output(command, env=os.environ | forced, text=True).split() == [str(lanes)]


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(32, 1030, 257), (700, 513, 600)])
def test_a_wide_layer_in_torch_has_the_first_and_second_derivatives_of_torchs_own(rows, inputs, outputs):
    generator = torch.Generator().manual_seed(0)
    x, weight, bias, d = (
        torch.randn(shape, generator=generator).requires_grad_()
        for shape in ((rows, inputs), (inputs, outputs), outputs, (rows, outputs))
    )

    def derivatives(layer):
        y = layer(x, weight.T, bias)
        first = torch.autograd.grad(y, (x, weight, bias), d, create_graph=True)
        return y, *first, *torch.autograd.grad(first[1], d, weight.detach())

    for ours, theirs in zip(derivatives(linear), derivatives(torch.nn.functional.linear), strict=True):
        assert_close(ours.detach().numpy(), theirs)
