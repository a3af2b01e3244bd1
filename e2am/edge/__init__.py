"""From a trained model to an edge chip. docs/edge.md describes the formats and the commands.

`checkpoint` reads any file, `restore` gives back its model and data, `integer` converts and runs
MAX78000 networks, and `onnx_file` is the only module that needs the optional packages.
`statistics` and `targets` judge what was read. The commands are `quantize`, `evaluate` (through
`measure`) and `inspect`.
"""
