"""Result records, bootstrap intervals, ranking, and table and plot specifications. Imports no torch."""
