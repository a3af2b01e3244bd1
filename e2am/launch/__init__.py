"""From a command line to runs. Only `worker`, which runs in its own process, imports torch.

`arguments` mends what people type, `compose` turns it into requests through Hydra, and `sweep`
hands those to workers, one at a time. `cluster` lets another launcher place them.
"""
