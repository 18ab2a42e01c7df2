"""A short run of benchmarks/conformance.py."""

import re

from benchmarks.conformance import check


def test_schemathesis_finds_no_server_error_and_no_answer_outside_the_description(tmp_path, capfd):
    status = check(tmp_path, "--phases", "examples,fuzzing", "--max-examples", 3, "--seed", 0)
    report = capfd.readouterr().out
    assert status == 0, report
    assert int(re.search(r"Tested: (\d+)", report)[1]) >= 70
