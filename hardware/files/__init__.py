"""Recording files."""
