"""Reads the `--secrets` file and locates its secrets in `--corpus`. No message quotes a cell."""

from codeprivacy.tools.unlearn.secrets_file.reader import read_secrets

__all__ = ["read_secrets"]
