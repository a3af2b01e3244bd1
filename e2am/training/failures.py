"""Libraries' errors in a run, put as what the user can do about them."""

import re

from e2am import torchrun
from e2am.config import Config
from e2am.errors import UserError, first_line
from e2am.training import device as devices


def explained(error: BaseException, config: Config) -> BaseException:
    if devices.is_out_of_memory(error):
        return devices.out_of_memory(config.train.batch_size)
    if isinstance(error, RuntimeError) and re.search("DataLoader worker|shared memory", str(error)):
        return UserError(
            f"a data loader process failed ({first_line(error)}). If RAM or /dev/shm ran out, "
            "lower data.workers, or set it to 0."
        )
    lost_peer = "gloo|NCCL|Connection (closed|reset)|Broken pipe"
    if torchrun.size() > 1 and isinstance(error, RuntimeError) and re.search(lost_peer, str(error)):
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
