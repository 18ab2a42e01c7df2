"""Files and states, mangled: each is read or refused, and nothing else is raised."""

import base64
import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgengine.datasets import reading
from pgengine.datasets.columns import ReadOptions
from pgengine.errors import InvalidInput
from tests.engine.test_remote import Relay

FILES = {
    "csv": b'obs_0,obs_1,action,reward\n0.5,-1e3,1,0\n"2",3,0,1.5\n',
    "nested csv": b'observation;action\r\n"[[1, 2], [3, 4]]";[0,5]\r\n"[[5, 6], [7, 8]]";[1,5]\r\n',
    "json lines": b'{"obs": {"a": [1, 2], "b": 3}, "action": 1}\n{"obs": {"a": [4, 5], "b": 6}, "action": 0}\n',
    "prompts as csv": 'prompt,reference\n"Café, ""please""",yes\ntwo,no\n'.encode(),
    "prompts as json lines": b'{"prompt": "one \\u00e9", "reference": "a"}\n{"prompt": "two", "reference": "b"}\n',
    "prompts in UTF-16": "prompt\treference\none\ta\n".encode("utf-16"),
}
PIECES = [*(bytes([byte]) for byte in b'\0\xff\r\n\t ",;:[]{}-.e'), b"null", b"NaN", b"true", b"1e999", b"\\ud800"]
PIECES += [b"9" * 5000, b"[" * 5000, b"\\u0000", b"\xef\xbb\xbf", b'""', b"[]", b"{}", b"prompt", b"action", b"obs_7"]


@st.composite
def mangled(draw, data):
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(data)))
        piece = draw(st.sampled_from([b"", *PIECES]) | st.binary(max_size=3))
        data = data[:start] + piece + data[start + draw(st.sampled_from([0, 1, 1, 3, 20])) :]
    return data


@pytest.mark.parametrize("form", FILES)
@given(data=st.data())
@settings(max_examples=80)
def test_a_mangled_dataset_is_refused_or_can_be_stored_and_opened(form, data):
    reading.read(FILES[form], ReadOptions(), 2**20)
    with contextlib.suppress(InvalidInput):
        dataset = reading.read(data.draw(mangled(FILES[form])), ReadOptions(), 2**20)
        assert reading.from_bytes(dataset.to_bytes()).info == dataset.info
        assert np.isfinite(getattr(dataset, "observations", 0)).all()


@pytest.fixture(scope="module")
def relay():
    made = Relay()
    made.state = made.step(observation=[0, 0])["state"]
    return made


@given(data=st.data())
def test_only_the_very_state_that_was_given_counts(relay, data):
    given = base64.b64decode(relay.state)
    others = mangled(given).filter(lambda state: state != given).map(lambda state: base64.b64encode(state).decode())
    with pytest.raises(InvalidInput, match="state"):
        relay.step(observation=[0, 0], reward=1, state=data.draw(others | st.text()))
    assert relay.sent == 0
