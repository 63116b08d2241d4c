"""Sound features."""

import msgspec


class SoundFront(msgspec.Struct, frozen=True, tag="sound"):
    """Sound features."""
