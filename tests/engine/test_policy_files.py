"""Policy files from elsewhere, checked without being loaded."""

import json
import pickle
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from pgengine import archive
from pgengine.errors import InvalidFile, InvalidInput
from pgengine.export.checking import MAX_HEADER_BYTES, check_file
from pgengine.export.onnx_policy import to_onnx
from pgengine.policy import Policy
from pgengine.query import Query, answer
from tests.engine.random_policies import cartpole_policy, load_graph, random_policy


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "policy"

    def run(data):
        path.write_bytes(data)
        return check_file(path)

    return run


@pytest.fixture(scope="module")
def file():
    return cartpole_policy().to_bytes()


def test_every_form_of_policy_passes(check):
    for seed in range(32):
        policy = random_policy(seed)[0]
        assert check(policy.to_bytes()) == policy.info


@given(data=st.data())
def test_a_cut_off_or_altered_file_is_refused(check, file, data):
    altered, place = bytearray(file), data.draw(st.integers(0, len(file) - 1))
    altered[place] ^= data.draw(st.sampled_from([1, 4, 16, 128]))
    for wrong in (file[:place], altered, file + b"\0"):
        with pytest.raises(InvalidFile):
            check(wrong)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        pickle.dumps(print),
        b"\xff" * 100,
        safetensors.numpy.save({"weight": np.zeros(3, np.float32)}),
        safetensors.numpy.save({"weight": np.zeros(3, np.int8)}),
        archive.pack("dataset", {}, {}),
    ],
    ids=range(6),
)
def test_another_kind_of_file_is_refused(check, data):
    with pytest.raises(InvalidFile, match="not a policy"):
        check(data)


def beside_the_observation(leaf):
    return {"observation_space": {"type": "tuple", "spaces": [{"type": "box", "shape": [4]}, leaf]}}


def nested(depth):
    return {"type": "tuple", "spaces": [nested(depth - 1)]} if depth else {"type": "box", "shape": [4]}


HOSTILE = {
    "header is larger": {"algorithm": "x" * MAX_HEADER_BYTES},
    "over 1,000 bytes": {"algorithm": "x" * 1001},
    "NUL": {"environment": "\0"},
    "surrogates": {"environment": "\ud800"},
    "63 bits": {"step": "9" * 30},
    "nested more than": {"observation_space": nested(100)},
    "5,000 lists": {"action_space": {"type": "tuple", "spaces": [{}] * 20_000}},
    "100,000 values": {"action_space": {"type": "multi_discrete", "nvec": [0] * 101_000}},
    "up to 16 sizes": {"observation_space": {"type": "box", "shape": [2**62] * 40_000}},
    r"must be \[0\]": beside_the_observation({"type": "box", "shape": [10**12, "0"]}),
    "does not fit": beside_the_observation({"type": "multi_binary", "shape": [10**9, 10**9]}),
    "low is above": {"action_space": {"type": "box", "shape": [1], "low": 1, "high": 0}},
}


@pytest.mark.parametrize("message", HOSTILE)
def test_a_hostile_header_with_a_good_checksum_is_refused_in_little_memory(check, file, message):
    header, arrays = archive.unpack("policy", file)
    forged = archive.pack("policy", header | HOSTILE[message], arrays)
    tracemalloc.start()
    try:
        with pytest.raises(InvalidFile, match=message):
            check(forged)
        assert tracemalloc.get_traced_memory()[1] < 32 * 2**20
    finally:
        tracemalloc.stop()


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@settings(max_examples=100)
@given(seed=st.integers(0, 15), data=st.data())
def test_a_forged_header_is_refused_or_makes_a_policy_that_answers_and_exports(check, seed, data):
    header, arrays = archive.unpack("policy", random_policy(seed)[0].to_bytes())
    found = list(places(header))
    holder, key = found[data.draw(st.integers(0, len(found) - 1))]
    holder[key] = json.loads(
        data.draw(st.sampled_from(["0", "1", "2", "-1", "1e300", "null", "true", "[]", '"sample"']))
    )
    forged = archive.pack("policy", header, arrays)
    try:
        info = check(forged)
    except InvalidFile:
        return
    policy, space = Policy.from_bytes(forged), info.observation_space
    load_graph(to_onnx(policy))
    masks = [[1] * policy.distribution.logits] if info.masked else None
    try:
        reply = answer(policy, Query(observations=space.dump(np.zeros((1, space.width))), action_mask=masks))
        assert len(reply["actions"]) == 1
    except InvalidInput as error:
        assert "overflow" in str(error)  # noqa: PT017
