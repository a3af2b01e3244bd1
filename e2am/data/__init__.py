"""From files to batches.

A reader (`standard`, `digits`, `folder`) gives a `source.Source`. `dataset` splits and subsets it,
`feeds` deliver its pixels, and `batches` orders, augments and normalises them.
"""

from e2am.data.dataset import Dataset, open_dataset
from e2am.data.source import DataSettings

__all__ = ["DataSettings", "Dataset", "open_dataset"]
