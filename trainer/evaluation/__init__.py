"""Scoring a model and reporting on it."""
