"""The entry points that run, sweep, score, prepare, list and compare tasks of any registered type."""
