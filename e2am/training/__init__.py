"""From a config to a stored run.

`job` gathers and checks what a run needs, `run` claims it, `execution` drives and meters it, and
`loop` holds the steps. `state` is what techniques see, and `ranks` joins torchrun's processes.
The other modules serve the run.
"""
