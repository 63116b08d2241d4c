"""pipehark classify"""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from pipehark.cli import options, say
from pipehark.errors import InputError, ModelError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model from `train --labels`")
    parser.add_argument("files", nargs="+", metavar="FILE_OR_FOLDER")
    parser.add_argument("--windows", action="store_true", help="give each window's label too")
    options.add_rate(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from pipehark.edge.model_file import load_model
    from pipehark.edge.runtime.wording import printable
    from pipehark.edge.sound.labelling import classify_file
    from pipehark.hardware.files import find_recordings

    model = load_model(args.model)
    if model.classifier is None:
        raise ModelError(f"{args.model}: it has no classes. Make one with `train --labels`, or use `detect`")
    status = 0
    for path in [file for name in args.files for file in (find_recordings([name]) if Path(name).is_dir() else [name])]:
        try:
            found = classify_file(model, path, rate_hz=args.rate, windows=args.windows)
        except InputError as error:
            say(f"pipehark: {error}")
            status = 2
            continue
        for note in found.notes:
            say(printable(f"{path}: {note}"))
        if args.json:
            record = {"source": found.source, "label": found.label, "confidence": found.confidence}
            print(json.dumps(record | ({"windows": list(map(asdict, found.windows))} if args.windows else {})))
        else:
            print(printable(f"{found.source}: {found.label} (confidence {found.confidence:.2f})"))
            for window in found.windows:
                print(printable(f"{window.time_s:10.3f} s  {window.label} ({window.confidence:.2f})"))
    return status
