"""Runs trained models: generation, token scoring and embedding, each through a cache."""
