"""Sensors and recording files, all giving the same blocks of samples."""
