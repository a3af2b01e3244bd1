import io
from pathlib import Path

import pytest

from e2am.runs.command_output import Output


def figures(stdout, stderr=b""):
    output = Output()
    Path("log").write_bytes(b"")
    with output.copying(io.BytesIO(stdout), io.BytesIO(stderr), Path("log")):
        pass
    assert sorted(Path("log").read_bytes()) == sorted(stdout + stderr)
    found, faults = output.figures()
    return {name: value for name, value in found.items() if value is not None}, faults


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        (b'{"accuracy": 0.1}\n\xff\xfe\n{"accuracy": 0.5}\r\n{"loss": 1}\n', {"accuracy": 0.5}),
        (b'50%|##\r{"loss": 2, "perplexity": 7.4}', {"loss": 2, "perplexity": 7.4}),
        (b"{'accuracy': 0.5}\naccuracy: 0.5\n", {}),
        (b'{"a":' * 5000 + b"1" + b"}" * 5000, {}),
    ],
    ids=["last", "loss", "no JSON", "deep"],
)
def test_the_result_is_the_last_line_of_json_that_has_one(printed, expected):
    assert figures(printed, b'{"accuracy": 0}\na bar with no end') == (expected, [])


def test_a_doubtful_figure_is_remarked_on():
    found, (fault,) = figures(b'{"accuracy": 93.5}')
    assert found == {"accuracy": 0.935} and "per cent" in fault
    found, (fault,) = figures(b'{"accuracy": "high", "loss": 1}')
    assert found == {"loss": 1} and "accuracy should be a number" in fault
