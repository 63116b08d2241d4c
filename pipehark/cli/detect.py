"""pipehark detect"""

import argparse

import msgspec

from pipehark.cli import options, say
from pipehark.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("files", nargs="+", metavar="FILE")
    options.add_rate(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from pipehark.edge.detector import detect_source, open_for
    from pipehark.edge.model_file import load_model

    model = load_model(args.model)
    status = 0
    for path in args.files:
        try:
            with open_for(model, path, args.rate) as source:
                events = list(detect_source(model, source))
        except InputError as error:
            say(f"pipehark: {error}")
            status = 2
            continue
        for event in events:
            print(msgspec.json.encode(event).decode() if args.json else event)
    return status
