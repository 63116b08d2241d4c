"""The pressure paper's features."""

import msgspec


class PaperFront(msgspec.Struct, frozen=True, tag="pressure-paper"):
    """The pressure paper's features."""
