"""From pressure samples to leak events."""
