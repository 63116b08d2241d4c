"""Labels for windows of sound."""

import msgspec


class Classifier(msgspec.Struct, frozen=True):
    """Labels for windows of sound."""
