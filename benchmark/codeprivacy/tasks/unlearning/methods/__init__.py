"""The built-in unlearning methods."""
