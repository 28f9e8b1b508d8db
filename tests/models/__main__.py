"""Make model folders for `pumice test` and the benchmarks. A folder that exists is left alone."""

import argparse
import signal
import sys
from pathlib import Path

from . import catalogue
from .cache import CACHE, make_folder
from .catalogue import FURTHER, NODE_TESTS, Variant


def main() -> None:
    """Make each folder that the command line names."""
    parser = argparse.ArgumentParser(prog="python -m tests.models", description=__doc__)
    known = [*catalogue.names(Variant()), NODE_TESTS]
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}")
    parser.add_argument("--seeded", action="store_true", help="seeded weights; needs no network")
    parser.add_argument("--batch", type=int, default=1, help="export for this batch, as NAME_bN")
    parser.add_argument("--out", type=Path, help="default: .cache/models, or .cache/seeded")
    arguments = parser.parse_args()
    if arguments.batch < 1:
        parser.error("--batch must be at least 1")

    variant = Variant(arguments.seeded, arguments.batch)
    if variant != Variant():
        known = catalogue.names(variant)
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"cannot make {', '.join(unknown)}; the choices are {', '.join(known)}")

    # Unwind on SIGTERM as on Ctrl-C, so that the unfinished folder is removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for name in arguments.names or [name for name in known if name not in FURTHER]:
        if name == NODE_TESTS:
            make_folder((arguments.out or CACHE) / name, catalogue.copy_node_tests)
        else:
            catalogue.provide(name, variant, arguments.out)


if __name__ == "__main__":
    main()
