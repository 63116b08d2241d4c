"""Options and argument types that several commands share."""

import argparse
import math


def positive(text: str) -> float:
    value = float(text)
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"must be above zero, not {text}")
    return value


def names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


def numbers(text: str) -> tuple[float, ...]:
    return tuple(float(word) for word in text.split(","))


def add_rate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rate", type=positive, metavar="HZ", help="samples a second, for files that state none")


def add_channels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--channels", type=names, metavar="A,B", help="columns to use (default: the pressure columns)")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
