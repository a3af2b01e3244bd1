"""From a command line to runs. On one machine, only the worker processes import torch.

`arguments` mends what people type, `compose` turns it into requests through Hydra, and `sweep`
hands those to workers, one at a time. `cluster` lets another launcher place them.
"""
