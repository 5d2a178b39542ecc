"""The `bench` command: argument parsing and printing only."""
