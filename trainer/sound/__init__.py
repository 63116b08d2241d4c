"""Fitting sound models."""
