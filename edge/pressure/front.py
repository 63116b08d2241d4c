"""The default pressure features."""

import msgspec


class PhysicsFront(msgspec.Struct, frozen=True, tag="pressure-physics"):
    """The default pressure features."""
