"""Trains targets whose members are randomly assigned, and the attacker's calibration models."""
