"""The leaderboard: a static site built from submissions. Imports no torch."""
