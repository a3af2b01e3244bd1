"""Libraries' errors in a run, put as what the user can do about them."""

from e2am.common import torchrun
from e2am.common.errors import OutOfMemory, UserError, first_line
from e2am.models import torch_adapter
from e2am.runs.config import Config
from e2am.techniques import BUILT_IN, built_in


def out_of_memory(batch_size: int, detail: str = "") -> OutOfMemory:
    text = f"out of memory{detail}. Lower train.batch_size (now {batch_size}) or data.image_size."
    advice = (built_in(name).out_of_memory_advice for name in BUILT_IN)
    return OutOfMemory(" ".join([text, *filter(None, advice)]))


def explained(error: BaseException, config: Config) -> BaseException:
    if torch_adapter.is_out_of_memory(error):
        return out_of_memory(config.train.batch_size)
    if torch_adapter.is_loader_failure(error):
        return UserError(
            f"a data loader process failed ({first_line(error)}). If RAM or /dev/shm ran out, "
            "lower data.workers, or set it to 0. On Windows and macOS, a script that calls "
            "e2am.run needs `if __name__ == '__main__':`."
        )
    if torchrun.size() > 1 and torch_adapter.is_lost_peer(error):
        return UserError(
            f"another rank ended or cannot be reached ({first_line(error)[-120:]}). "
            "The same command resumes this run."
        )
    if isinstance(error, OSError) and error.errno:
        return UserError(
            f"cannot use {error.filename or config.results_dir} ({error.strerror}). "
            "Earlier results are safe, and the same command resumes this run."
        )
    return error
