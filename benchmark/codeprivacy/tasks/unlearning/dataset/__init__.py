"""Synthetic personas, the code templates that contain their attributes, and their splits."""
