"""The quality in a command's output, as real scripts print it."""

import errno
import io
from pathlib import Path

import pytest

from e2am.common.errors import UserError
from e2am.compare.command_output import Output, finish
from e2am.compare.quality_pattern import QualityPattern
from e2am.recording.recording import Recording
from e2am.results.builder import new_record
from e2am.results.record import UNSTATED, Command
from e2am.results.store import Store

# In the manner of PyTorch's MNIST example, timm's train.py and Hugging Face's Trainer.
MNIST = """Train Epoch: 1 [0/600 (0%)]\tLoss: 2.305400

Test set: Average loss: 0.9000, Accuracy: 120/200 (60%)

Test set: Average loss: 0.4500, Accuracy: 171/200 (86%)
"""
TIMM = """--result
[
    {
        "epoch": 1,
        "train": {
            "loss": 4.5
        },
        "validation": {
            "loss": 1.25,
            "top1": 62.5,
            "top5": 90.0
        }
    }
]
"""
TRAINER = """{'loss': 0.7, 'grad_norm': nan, 'learning_rate': 5e-05, 'epoch': 0.5}
{'eval_loss': 0.5, 'eval_accuracy': 0.75, 'eval_runtime': 0.1, 'epoch': 1.0}
{'loss': 0.2, 'grad_norm': 1.5, 'learning_rate': 0.0, 'mean_token_accuracy': 0.99, 'epoch': 2.0}
{'train_runtime': 1.5, 'train_loss': 0.4, 'epoch': 2.0}
"""
BAR = "\r 50%|█████     | 1/2 [00:01<00:01,  1.00it/s]"


def read(stdout, stderr="", quality=None):
    output, log = Output(), Path("log")
    log.write_bytes(b"")
    streams = [io.BytesIO(text.encode(errors="surrogateescape")) for text in (stdout, stderr)]
    with output.copying(*streams, log):
        pass
    command = Command(template="a", baseline="a", label="a", quality=quality)
    names = dict.fromkeys(("model_name", "dataset_name", "method_group"), UNSTATED)
    record = new_record("a", 0, command=command, **names)
    finish(Recording(record, Store("results"), writes=False), output.results, log)
    return record


def figures(record):
    totals = record.totals.model_dump(exclude_none=True)
    return {name.removeprefix("best_"): value for name, value in totals.items()}


def test_the_log_keeps_both_streams_apart_and_whole():
    read("a\r\n\udcff0.85", "100%|#|")
    assert sorted(Path("log").read_bytes().split(b"\n")) == [b"", b"100%|#|", b"a\r", b"\xff0.85"]


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ('{"accuracy": 0.1}\n\udcff\n{"accuracy": 0.5}\r\n{"loss": 1}\n', {"accuracy": 0.5}),
        ('50%|##\r{"loss": 2, "perplexity": 7.4}', {"loss": 2, "perplexity": 7.4}),
        (BAR + '{"accuracy": 0.5}\n', {"accuracy": 0.5}),
        (BAR[:-1] + ", p={'a': 1}]\x1b[A{'accuracy': 0.5}\n", {"accuracy": 0.5}),
        ('{"eval_accuracy": 0.5, "train_accuracy": 1.0}', {"accuracy": 0.5}),
        ('{"val_acc": 0.6, "test_acc": 0.5, "test_acc5": 0.9}', {"accuracy": 0.5}),
        ('{"accuracy": 0.5, "val_accuracy": 0.6}', {"accuracy": 0.5}),
        ('{"accuracy": 0.99, "test_accuracy": 0.6}', {"accuracy": 0.6}),
        ('{"epoch": 3, "accuracy": 0.99, "val_accuracy": 0.6}', {"accuracy": 0.6}),
        ('{"split": "test", "acc": 0.6}\n{"split": "train", "acc": 0.99}', {"accuracy": 0.6}),
        ('{"val_acc": 0.6}\n{"step": 110, "acc": 0.99}', {"accuracy": 0.6}),
        ('{"val_loss": 2}\n{"step": 110, "loss": 0.3}', {"loss": 2}),
        ('{"val_acc": 0.6}\n{"accuracy": 0.7}', {"accuracy": 0.7}),
        ('{"test_acc1": 2.1}\n{"test_acc1": 0.5}', {"accuracy": 0.005}),
        ('{"accuracy": 0.5}\nFinal: {"accuracy": 0.9}', {"accuracy": 0.9}),
        ('{"train": {"acc": 0.9}, "test": {"acc": 0.5}}', {"accuracy": 0.5}),
        (
            "{'accuracy': np.float64(0.5), 'loss': tensor(2., device='cpu')}",
            {"accuracy": 0.5, "loss": 2},
        ),
        ("{'eval_loss': '0.5', 'epoch': '1'}", {"loss": 0.5}),
        (
            '{"accuracy": 1, "loss": 0, "val_accuracy": 0.5, "val_loss": 2}',
            {"accuracy": 0.5, "loss": 2},
        ),
        (TRAINER, {"accuracy": 0.75, "loss": 0.5}),
        (TRAINER.splitlines()[2], {}),
        ('{"train_accuracy": 0.9}\n{"grad_acc": 4, "loss_scale": 8}', {}),
        ("train metrics: {'accuracy': 0.9}\naccuracy: 0.5\n" + MNIST + TIMM, {}),
        ("{'accuracy': __import__('os').mkdir('ran')}", {}),
        ('{"loss":' * 5000 + "1" + "}" * 5000, {}),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_the_result_is_the_last_line_that_has_one(printed, expected):
    record = read(printed, '{"accuracy": 0}\na bar with no end')
    assert (figures(record), record.status, record.data_warnings) == (expected, "completed", [])
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("last", "status"),
    [
        ('{"accuracy": 0.1, "loss": nan}', "diverged"),
        ('{"accuracy": 0.1, "loss": -inf}', "diverged"),
        ('{"accuracy": NaN}', "diverged"),
        ('{"accuracy": null, "loss": null}', "diverged"),
        ('{"loss": Infinity}', "diverged"),
        ("{'eval_loss': 'nan'}", "diverged"),
        ("{'train_loss': tensor(nan)}", "diverged"),
        ('{"loss": nan}\n{"accuracy": 0.8, "loss": 1}', "completed"),
    ],
)
def test_the_last_result_decides_whether_it_diverged(last, status):
    assert read(f'{{"accuracy": 0.9, "loss": 0.3}}\n{last}\n').status == status


def test_a_doubtful_figure_is_remarked_on():
    record = read('{"accuracy": 93.5}')
    assert figures(record) == {"accuracy": 0.935} and "per cent" in record.data_warnings[0]
    record = read('{"accuracy": "high", "loss": 1}')
    assert figures(record) == {"loss": 1} and "should be a number" in record.data_warnings[0]


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize(
    ("printed", "pattern", "expected"),
    [
        (MNIST, r"Accuracy: (\d+)/(\d+)", {"accuracy": 0.855}),
        (MNIST, r"Accuracy: (\S+)", {"accuracy": 0.855}),
        (MNIST, r"Test.*\((\d+)%\)$", {"accuracy": 0.86}),
        (MNIST, r"loss: (?P<loss>[\d.]+).*\((?P<accuracy>\d+)%", {"accuracy": 0.86, "loss": 0.45}),
        (TIMM, r'"top1": ([\d.]+)', {"accuracy": 0.625}),
        (TIMM, r'"validation": \{\s*"loss": (?P<loss>\S+)', {"loss": 1.25}),
        ("acc 0.9%", r"acc ([\d.]+)", {"accuracy": 0.009}),
        ("acc 1 %", r"acc (.*)", {"accuracy": 0.01}),
        ("acc 62.5\nacc 0.9", r"acc (\S+)", {"accuracy": 0.009}),
        ("acc \x1b[1m0.9\x1b[0m.\r\n", r"^acc ([\d.]+)$", {"accuracy": 0.9}),
        ("9,100 of 10,000", r"([\d,]+) of ([\d,]+)", {"accuracy": 0.91}),
        (
            'ppl 31.5\n{"accuracy": 1, "num_parameters": 7}',
            r"ppl (?P<perplexity>\S+)",
            {"perplexity": 31.5, "num_parameters": 7},
        ),
        ("acc 0,85", r"acc (\S+)", {}),
        ("acc 3/0", r"acc (\d)/(\d)", {}),
        (MNIST, r"Acc@1 (\S+)", {}),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_pattern_reads_its_last_match(printed, pattern, expected, stream):
    record = read(*((printed, "") if stream == "stdout" else ("", printed)), quality=pattern)
    if stream == "stderr":
        expected = {name: expected[name] for name in expected.keys() - {"num_parameters"}}
    assert figures(record) == pytest.approx(expected) and record.status == "completed"


def test_a_pattern_of_digits_does_not_pass_over_a_last_nan():
    printed = MNIST + "Test set: Average loss: nan, Accuracy: 20/200 (10%)"
    assert read(printed, quality=r"loss: (?P<loss>\d+\.\d+)").status == "diverged"


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("acc (", "no regular expression"),
        (r"acc \d+", "has 0 groups"),
        ("(a)(b)(c)", "has 3 groups"),
        ("(?P<acc>.*)", "Did you mean accuracy"),
    ],
)
def test_a_bad_pattern_is_refused(pattern, message):
    with pytest.raises(UserError, match=message):
        QualityPattern(pattern)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_noted_and_blocks_nothing():
    output = Output()
    with output.copying(io.BytesIO(b"a\n" * 10), io.BytesIO(b"last"), Path("/dev/full")):
        pass
    assert (output.write_error.errno, output.last_error_line) == (errno.ENOSPC, "last")
