"""A study's results as words, tables and figures."""
