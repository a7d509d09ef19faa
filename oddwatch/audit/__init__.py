"""One whole table, in hindsight."""
