"""Prints Debian's machine-readable copyright file, for Pumice and all that is linked into it."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]
# Their texts are given once, at the end. Any other licence is quoted from its crate.
COMMON = ("MIT", "Apache-2.0")
APACHE = "On Debian systems, the Apache License 2.0 is in /usr/share/common-licenses/Apache-2.0."
LICENCE_FILE = re.compile(r"(licen[cs]e|copying|copyright|notice)(?!.*\.rs$)", re.IGNORECASE)
# A year or a sign tells a notice from a licence's own talk of copyright.
NOTICE = re.compile(r"^\W*Copyright:? +(?=\(c\)|©|\d)(?:\(c\)|©)? *(.+)", re.I | re.M)
HEADER = """\
Format: https://www.debian.org/doc/packaging-manuals/copyright-format/1.0/
Upstream-Name: Pumice
Comment: The programs are linked statically with Rust's standard library, here
 called rust/, and with crates, here called as `cargo vendor --versioned-dirs`
 calls them."""


def ask(*command: str) -> str:
    """Return what a command prints in the checkout."""
    return subprocess.check_output(command, cwd=CHECKOUT, text=True)


def field(name: str, first: str, rest: str = "") -> str:
    """Return a field, with any further lines folded as Debian's control files want."""
    lines = (f" {line.rstrip() or '.'}" for line in rest.strip("\n").splitlines())
    return "\n".join([f"{name}: {first}", *lines])


def paragraph(files: str, holders: list[str], licence: str, text: str = "") -> str:
    """Return the paragraph for some files."""
    owners = field("Copyright", holders[0], "\n".join(list(dict.fromkeys(holders))[1:]))
    return f"Files: {files}\n{owners}\n{field('License', licence, text)}"


def notices(*texts: str) -> list[str]:
    """Return the holders that the texts name, without the blanks of a licence's template."""
    lines = (" ".join(line.split()) for text in texts for line in NOTICE.findall(text))
    found = (re.sub(r" (See the|Licensed under|All rights) .*", "", n, flags=re.I) for n in lines)
    named = (notice for notice in found if re.search("[A-Za-z]", notice))
    return list(dict.fromkeys(notice for notice in named if not re.search(r"[\[{<]y", notice)))


def linked_crates() -> list[dict[str, Any]]:
    """Return Cargo's metadata for the outside crates that `licenses` lists."""
    linked = set(re.findall(r"^(\S+) v([^\s:]+)", ask("ffi/package/licenses"), re.MULTILINE))
    command = (
        "cargo",
        "metadata",
        "--locked",
        "--format-version=1",
        "--filter-platform=host-tuple",
    )
    crates = json.loads(ask(*command))["packages"]
    if missing := linked - {(crate["name"], crate["version"]) for crate in crates}:
        sys.exit(f"copyright: Cargo has no metadata for {missing}")
    return [c for c in crates if c["source"] and (c["name"], c["version"]) in linked]


def describe(crate: dict[str, Any]) -> Iterator[str]:
    """Yield a crate's paragraph, and one for any Unicode tables, which its manifest leaves out."""
    root = Path(crate["manifest_path"]).parent
    name = f"vendor/{crate['name']}-{crate['version']}"
    paths = sorted(p for p in root.rglob("*") if p.is_file() and LICENCE_FILE.match(p.name))
    texts = {path: path.read_text(errors="replace") for path in paths}
    tables = {path: texts.pop(path) for path in paths if "UNICODE" in path.name.upper()}
    # Some crates, such as ring, name their holders only at the top of each source file.
    sources = sorted(path for path in root.rglob("*") if path.suffix in (".rs", ".c", ".h", ".pl"))
    tops = [path.read_text(errors="replace")[:1000] for path in sources if path.is_file()]
    authors = crate["authors"] or [f"The authors of {crate['name']}"]
    holders = (notices(*texts.values()) or authors) + notices(*tops)

    offer = crate["license"] or sys.exit(f"copyright: {name} names no licence")
    choices = re.split(r" OR | ?/ ?", offer)
    if " AND " not in offer and (taken := [choice for choice in choices if choice in COMMON]):
        others = f"\nComment: The crate offers {offer}." if taken != choices else ""
        yield paragraph(f"{name}/*", holders, " or ".join(taken)) + others
    else:
        own = [text for text in texts.values() if "TERMS AND CONDITIONS FOR USE" not in text]
        if not own:
            sys.exit(f"copyright: {name} is under {offer}, and holds no text of it")
        # A comma does the work of brackets.
        licence = re.sub(r"[()]", "", offer.replace(" AND ", ", and " if "(" in offer else " and "))
        text = "\n".join(own + [APACHE] * ("Apache" in offer))
        yield paragraph(f"{name}/*", holders, licence.replace(" OR ", " or "), text)

    for path, text in tables.items():
        licence = "Unicode-3.0" if "LICENSE V3" in text else "Unicode-DFS-2016"
        files = Path(name, path.parent.relative_to(root), "*")
        yield paragraph(str(files), notices(text) or ["Unicode, Inc."], licence, text)


def standard_library() -> Iterator[str]:
    """Yield the paragraphs for Rust's standard library."""
    yield paragraph("rust/*", ["The Rust Project Developers"], " or ".join(COMMON))
    sysroot = Path(ask("rustc", "--print", "sysroot").strip())
    text = (sysroot / "share/doc/rust/licenses/Unicode-3.0.txt").read_text()
    yield paragraph("rust/library/core/src/unicode/*", notices(text), "Unicode-3.0", text)


def main() -> None:
    """Print the file."""
    mit = (CHECKOUT / "LICENSE-MIT").read_text()
    paragraphs = [HEADER, paragraph("*", notices(mit), " or ".join(COMMON)), *standard_library()]
    for crate in linked_crates():
        paragraphs += describe(crate)
    paragraphs.append(field("License", "MIT", mit[mit.index("Permission") :]))
    paragraphs.append(field("License", "Apache-2.0", APACHE))
    print(*paragraphs, sep="\n\n")


if __name__ == "__main__":
    main()
