"""The corpus and its splits, downloads, and readers for records, tables and source code."""
