"""Scaling, KPCA and the cascade of spheres."""

import msgspec


class Novelty(msgspec.Struct, frozen=True):
    """Scaling, KPCA and the cascade of spheres."""
