"""Fitting pressure models."""
