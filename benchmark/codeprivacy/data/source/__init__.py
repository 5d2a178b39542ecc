"""Finds source files and parses their functions."""
