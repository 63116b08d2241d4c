"""What a working sensor looks like."""

import msgspec


class HealthLimits(msgspec.Struct, frozen=True):
    """What a working sensor looks like."""
