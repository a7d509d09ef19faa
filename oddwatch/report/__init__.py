"""The page that a replay leaves behind."""
