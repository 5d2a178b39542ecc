"""Decides which attributes a completion reveals. This package does not import torch."""
