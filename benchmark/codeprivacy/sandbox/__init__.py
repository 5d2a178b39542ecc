"""Executes untrusted programs in isolation, with a runner for each language."""
