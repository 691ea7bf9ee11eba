"""Plain implementations to measure against."""
