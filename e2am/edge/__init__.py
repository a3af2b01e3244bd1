"""From a trained model to an edge chip: reading, converting, measuring and checking its weights."""
