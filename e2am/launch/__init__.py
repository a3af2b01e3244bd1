"""From overrides to jobs, and the processes that run them. Only those import torch."""
