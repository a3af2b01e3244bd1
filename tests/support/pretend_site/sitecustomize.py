"""With this folder on PYTHONPATH, Python starts with the card that PRETEND_CARD names."""

import os

from tests.support import pretend_cuda

pretend_cuda.install(os.environ["PRETEND_CARD"])
