"""The commands for a user's own model and code: `bench audit` and `bench unlearn`."""
