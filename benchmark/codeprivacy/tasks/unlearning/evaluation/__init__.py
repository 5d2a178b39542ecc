"""Evaluation of a checkpoint: probes, weight attacks and the judging of completions."""
