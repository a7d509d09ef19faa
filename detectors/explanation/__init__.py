"""Says what models have learned, and what kinds of fraud there are."""
