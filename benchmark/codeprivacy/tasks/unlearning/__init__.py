"""The unlearning task: remove secrets from a generator, then try to extract them again."""
