"""What no single event shows: digits, totals, seasons and links. For tables and streams alike."""
