import pytest

from e2am.common.errors import UserError
from e2am.training import device
from e2am.training.distributed import Ranks


@pytest.mark.parametrize(
    ("setting", "cause"), [("cuda:0", "under torchrun"), ("mps", "under"), ("cuda", "a GPU each")]
)
def test_a_device_that_ranks_cannot_share_is_refused(setting, cause):
    with pytest.raises(UserError, match=cause):
        device.choose(setting, Ranks(size=99, local_size=99))
