"""The Open Inference Protocol's parser, given messages that are right, wrong and mangled."""

import json
import tracemalloc

import numpy as np
import pytest
import tritonclient.http as triton
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from pgengine.errors import InvalidInput
from pgengine.export.signature import Signature
from pgengine_server.api.serving import tensor_queries, tensors
from tests.engine.random_policies import cartpole_policy, triton_inputs

ARRAYS = st.sampled_from(sorted(tensors.DTYPES.values())).flatmap(
    lambda dtype: arrays(dtype, array_shapes(max_side=3), elements={"allow_nan": False, "allow_infinity": False})
)
SIGNATURE = Signature(cartpole_policy(frames=2).info)
GOOD = {
    "observation": np.float32([[1, 2, 3, 4]]),
    "action_mask": np.array([[True, False]]),
    "state": np.full((1, 5), 4.0),
}


def message(values, binary):
    body, length = triton.InferenceServerClient.generate_request_body(triton_inputs(values, binary))
    return body, length and str(length)


def to_query(body, length=None):
    return json.loads(tensor_queries.to_query(SIGNATURE, SIGNATURE.outputs, tensors.read(body, length, bytes), 100))


@given(values=st.lists(ARRAYS, min_size=1, max_size=3), binary=st.booleans(), data=st.data())
def test_what_the_client_writes_comes_back_to_it_the_same(values, binary, data):
    values = {str(number): array for number, array in enumerate(values)}
    request, read = tensors.read(*message(values, binary), bytes)
    outputs = [
        tensors.RequestOutput(name=name, parameters={"binary_data": data.draw(st.booleans())}) for name in values
    ]
    response = tensors.write(request.model_copy(update={"outputs": outputs[::-1]}), read)
    result = triton.InferenceServerClient.parse_response_body(
        response.body, header_length=response.headers.get(tensors.JSON_LENGTH)
    )
    for name, array in values.items():
        np.testing.assert_array_equal(result.as_numpy(name), array, strict=True)


SIZES = st.sampled_from([0, 1, 2, 4, 5, 16, -1, 10**9, 2**62, 2**64, 1.5, None, True, "4"])
DATA = st.recursive(SIZES | st.floats(), lambda inner: st.lists(inner, max_size=4), max_leaves=8)
CHANGES = {
    "shape": st.lists(SIZES, max_size=4),
    "datatype": st.sampled_from([*tensors.DTYPES, "BYTES", "fp32"]),
    "parameters": st.fixed_dictionaries({"binary_data_size": SIZES}),
    "data": DATA,
    "name": st.sampled_from([*GOOD, ""]),
}


@settings(max_examples=300)
@given(binary=st.booleans(), data=st.data())
def test_a_mangled_message_is_read_or_refused_in_little_memory(binary, data):
    body, length = message(GOOD, binary)
    header, rest = json.loads(body[: int(length or len(body))]), body[int(length or len(body)) :]
    for field in data.draw(st.lists(st.sampled_from(sorted(CHANGES)), max_size=2)):
        data.draw(st.sampled_from(header["inputs"]))[field] = data.draw(CHANGES[field])
    text = json.dumps(header).encode()
    rest = data.draw(st.just(rest) | st.binary(min_size=len(rest), max_size=len(rest)) | st.binary(max_size=80))
    length = data.draw(st.just(str(len(text))) | st.sampled_from([None, "", "0", "-1", "²", "9" * 5000, "10"]))
    tracemalloc.start()
    try:
        assert np.shape(to_query(text + rest, length)["observations"]) == (1, 4)
    except InvalidInput:
        pass
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 2**20


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"shape": [10**9, 4]}, "holds 4000000000 numbers, and its data 4"),
        ({"shape": [4]}, r"expected the shape \[N, 4\]"),
        ({"shape": [0, 4], "data": []}, "from 1 to"),
        ({"shape": [101, 4], "data": [0] * 404}, "from 1 to 100"),
        ({"shape": [0, 2**62, 2**62], "data": []}, "too large"),
        ({"shape": [2**40, 4], "data": None, "parameters": {"binary_data_size": 2**44}}, "only 0 are left"),
        ({"data": None, "parameters": {"binary_data_size": 15}}, "take 16 bytes, not 15"),
        ({"data": [1, 2, 3, "4"]}, "numbers that fit FP32"),
        ({"data": [[1, 2, 3], [4]]}, "numbers that fit FP32"),
        ({"data": [1, 2, 3, 1e39]}, "finite"),
        ({"data": [1, 2, 3, 256], "datatype": "UINT8"}, "fit UINT8"),
        ({"data": [1, 2, 3, 0.5], "datatype": "INT64"}, "fit INT64"),
        ({"datatype": "fp32"}, "did you mean 'FP32'"),
        ({"name": "observations"}, "did you mean 'observation'"),
        ({"name": "state"}, "observation: missing input"),
    ],
)
def test_a_wrong_tensor_is_named_with_its_fault(change, expected):
    tensor = {"name": "observation", "datatype": "FP32", "shape": [1, 4], "data": [[1, 2, 3, 4]]}
    assert to_query(json.dumps({"inputs": [tensor]}).encode()) == {"observations": [[1, 2, 3, 4]]}
    with pytest.raises(InvalidInput, match=expected):
        to_query(json.dumps({"inputs": [tensor | change]}).encode())
