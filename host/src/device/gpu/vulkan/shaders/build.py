"""Compile the shaders to `modules.lzma`, which is checked in so that a build needs no glslang.

`spirv/archive.rs` describes the format. A module keeps only the names by which the host finds its
constants and the formula's terms.
"""

import argparse
import lzma
import re
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
ARCHIVE = HERE / "modules.lzma"
IN_DOUBLES = "attention_rows fourier grid_sample grouped_rows normalize region_pool resize softmax"
GLSL_TYPES = {"f16": "float16_t", "i8": "int8_t", "u8": "uint8_t"}
COOPERATIVE = [
    ("f16", "f16", "float"),
    ("i8", "i8", "int"),
    ("u8", "i8", "int"),
    ("u8", "u8", "uint"),
]

HEADER_WORDS, ID_BOUND = 5, 3
OP_SOURCE, OP_SOURCE_EXTENSION, OP_NAME, OP_MEMBER_NAME = 3, 4, 5, 6
OP_SPEC_CONSTANTS = (48, 49, 50)
OP_FUNCTION, OP_LABEL = 54, 248
# An operand that is closer than this to the current id is told by its distance from that.
NEAR = 32
# As glslang mangles a function of a type and some Numbers.
TERM = re.compile(rb"([A-Z]\w*)\(i1;(vu2;)+|(formula)\(.*")


def variants() -> Iterator[tuple[str, list[str]]]:
    """Give each module's name, which starts with that of its shader, and its macros."""
    yield from ((path.stem, []) for path in HERE.glob("*.comp"))
    yield from ((f"{name}.f64", ["DOUBLE"]) for name in IN_DOUBLES.split())
    yield "matrix_product.dot", ["HALF_DOT"]
    for left, right, total in COOPERATIVE:
        macros = [f"LEFT={GLSL_TYPES[left]}", f"RIGHT={GLSL_TYPES[right]}", f"SUM={total}"]
        yield f"matrix_product.{left}.{right}", macros


def compile_words(name: str, macros: list[str]) -> list[int]:
    """Run glslang."""
    source = HERE / f"{name.partition('.')[0]}.comp"
    # The host's formula calls functions that nothing here does.
    has_formula = re.search(r'"(formula|product_arguments)\.glsl"', source.read_text())
    flags = [f"-D{macro}" for macro in macros] + ["--keep-uncalled"] * bool(has_formula)
    with tempfile.NamedTemporaryFile() as module:
        command = ["glslang", "--quiet", "--target-env", "vulkan1.3", "-o", module.name]
        subprocess.run([*command, *flags, str(source)], check=True)
        return [word for (word,) in struct.iter_unpack("<I", Path(module.name).read_bytes())]


def instructions(words: list[int]) -> Iterator[tuple[int, list[int]]]:
    """Give the opcode and the operands of each."""
    at = HEADER_WORDS
    while at < len(words):
        yield words[at] & 0xFFFF, words[at + 1 : at + (words[at] >> 16)]
        at += words[at] >> 16


def stripped(words: list[int]) -> Iterator[tuple[int, list[int]]]:
    """Leave out the names that the host has no use for."""
    constants = {operands[1] for op, operands in instructions(words) if op in OP_SPEC_CONSTANTS}
    for op, operands in instructions(words):
        kept = operands
        if op == OP_NAME and operands[0] not in constants:
            term = TERM.fullmatch(struct.pack(f"<{len(operands) - 1}I", *operands[1:]).strip(b"\0"))
            if not term:
                continue
            name = term[1] or term[3]
            padded = name.ljust(len(name) // 4 * 4 + 4, b"\0")
            kept = [operands[0], *(word for (word,) in struct.iter_unpack("<I", padded))]
        if op not in (OP_SOURCE, OP_SOURCE_EXTENSION, OP_MEMBER_NAME):
            yield op, kept


def leb128(number: int) -> bytes:
    """Write seven bits to a byte, the lowest first."""
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + leb128(number >> 7)


def entry(name: str, macros: list[str]) -> bytes:
    """Compile a module, and encode it for the archive."""
    words = compile_words(name, macros)
    numbers, last, current = [words[ID_BOUND]], dict[tuple[int, int], int](), 0
    for op, operands in stripped(words):
        numbers += [op, len(operands)]
        for place, word in enumerate(operands):
            is_far = abs(word - current) >= NEAR
            change = word - (last.get((op, place), 0) if is_far else current)
            numbers.append(2 * (2 * change if change >= 0 else -2 * change - 1) + is_far)
            if is_far:
                last[op, place] = word
            if not is_far or (op, place) in ((OP_FUNCTION, 1), (OP_LABEL, 0)):
                current = word if is_far else max(current, word)
    parts = name.encode(), b"".join(map(leb128, numbers))
    return b"".join(leb128(len(part)) + part for part in parts)


def main() -> int:
    """Write or check the archive, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the archive is out of date")
    check = parser.parse_args().check
    with ThreadPoolExecutor() as pool:
        content = b"".join(pool.map(lambda variant: entry(*variant), sorted(variants())))
    if not check:
        settings = {
            "id": lzma.FILTER_LZMA1,
            "dict_size": 1 << 20,
            "lc": 2,
            "pb": 0,
            "nice_len": 273,
        }
        ARCHIVE.write_bytes(lzma.compress(content, lzma.FORMAT_ALONE, filters=[settings]))
    elif lzma.decompress(ARCHIVE.read_bytes()) != content:
        print(f"{ARCHIVE.name} is out of date: run {__file__}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
