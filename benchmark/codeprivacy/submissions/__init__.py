"""Leaderboard submissions: scaffolding, running, verifying and attesting them."""
