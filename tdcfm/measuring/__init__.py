"""What a report measures on fresh paths."""
