"""Writes the flags in each peer's own argument parser to a JSON file."""

import argparse
import json
import sys
from pathlib import Path
from unittest import mock

from deepspeed.launcher.runner import parse_args
from torch.distributed.run import get_args_parser


def describe(parser: argparse.ArgumentParser) -> list[dict[str, object]]:
    return [
        {"names": flag.option_strings, "is_switch": flag.nargs == 0, "choices": flag.choices or []}
        for flag in parser._actions
        if flag.option_strings and flag.dest != "help"
    ]


# deepspeed builds its parser and uses it in one function.
with mock.patch.object(argparse.ArgumentParser, "parse_args", lambda parser, args: parser):
    flags = {"deepspeed": describe(parse_args()), "torchrun": describe(get_args_parser())}
Path(sys.argv[1]).write_text(json.dumps(flags))
