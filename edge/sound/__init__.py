"""From sound samples to leak events."""
