"""Fitting, evaluation, reports and simulators."""
