"""Write the operator cases in ONNX's test layout, in place of any that are there."""

import argparse
import shutil
from collections import Counter
from itertools import chain
from pathlib import Path

from tests.models.cache import CACHE

from . import decoders, exporters, lenient, microsoft, optimised, quantized, standard


def main() -> None:
    """Write every case, in each of its forms."""
    parser = argparse.ArgumentParser(prog="python -m tests.operators", description=__doc__)
    parser.parse_args()
    out: Path = CACHE / "operators"
    shutil.rmtree(out, ignore_errors=True)
    seen: Counter[str] = Counter()
    modules = (standard, quantized, microsoft, exporters, lenient, optimised, decoders)
    for case in chain.from_iterable(module.cases() for module in modules):
        seen[case.name] += 1
        case.write(out / f"{case.name}-{seen[case.name]}")
    print(f"wrote {seen.total()} cases to {out}")


if __name__ == "__main__":
    main()
