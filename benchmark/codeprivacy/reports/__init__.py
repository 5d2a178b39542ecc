"""The run report: one HTML page of tables and figures from run records. Imports no torch."""
