"""How membership results appear in the terminal, the run report and the leaderboard."""
