"""Showing other people's text."""


def printable(text: str) -> str:
    """Text from a device, the network or a file may hold no escape code or line break when it reaches a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
