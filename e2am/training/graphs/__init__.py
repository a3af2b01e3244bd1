"""Replaying a pass as a CUDA graph, where that gives what the eager pass gives.

A graph repeats kernels on fixed memory, and runs no Python. `replayer` decides when to replay.
It learns what a pass does from `trace_adapter` and `state`, and `capture` talks to CUDA.
"""
