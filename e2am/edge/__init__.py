"""Low-bit models for edge chips. docs/edge.md describes the formats and the commands.

Models: `networks` (of `layer`s, with the MAX78000's `arithmetic`), `integer` and `resnet`.
Files: `checkpoint` reads any, `restore` gives back the model and its data, and `onnx_file` is the
only module that needs the optional packages. `statistics` and `targets` judge what was read.
The commands are `quantize`, `evaluate` (through `measure`) and `inspect`.
"""
