"""What a machine or a run would do, from a short probe."""
