"""Run the code in the README and the guides, and check the links of every page.

A page's shell blocks run in one shell, in a copy of the demo unless they name a path in the
checkout. Its C and C++ blocks are saved as `main.c` and `main.cpp`, and its Python blocks run last,
as one program. A block of text must have been printed, but for its numbers.

A block that starts with `# Needs` and some hardware is left out. One after `<!-- run by: NAME -->`
is left to `.ci/NAME`.
"""

import argparse
import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]
BLOCK = re.compile(r"^(?:<!-- run by: (\S+) -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
HARDWARE = ("# Needs a GPU.", "# Needs an AMD GPU.", "# Needs a camera.")
IN_CHECKOUT = re.compile(r"\b(ffi|tests|target)/|^cargo ", re.MULTILINE)


@dataclass
class Block:
    """A fenced block, and the step that runs it if this does not."""

    suite: str
    language: str
    code: str

    def as_shell(self, demo: Path) -> str:
        """Give the commands that carry it out, but for Python's and for text."""
        if self.language in ("c", "cpp"):
            return f"printf %s {shlex.quote(self.code)} >{demo}/main.{self.language}\n"
        if self.language != "sh":
            raise ValueError(f"nothing runs this block:\n{self.code}")
        return (
            f"cd {shlex.quote(str(ROOT if IN_CHECKOUT.search(self.code) else demo))}\n{self.code}"
        )


def blocks(page: Path, suite: str) -> Iterator[Block]:
    """Give those of a page that are for `suite`."""
    for block in (Block(*found) for found in BLOCK.findall(page.read_text())):
        if block.suite and "tests.guides" not in (ROOT / ".ci" / block.suite).read_text():
            raise ValueError(f".ci/{block.suite} runs no guide")
        # `cargo test` is a step of its own, and has the README's Rust as a documentation test.
        is_cargos = block.code == "cargo test\n" or (block.language, page) == ("rust", PAGES[0])
        if (
            block.suite == suite
            and not is_cargos
            and (suite or not block.code.startswith(HARDWARE))
        ):
            yield block


def without_numbers(text: str) -> str:
    """Keep what is the same in every run."""
    return " ".join(re.sub(r"\d[\d.]*", "N", text).split())


def run(page: Sequence[Block], material: Sequence[Path]) -> None:
    """Run a page's blocks beside the files that a reader brings, and stop all that they start."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        demo = Path(shutil.copytree(ROOT / "tests/demo", Path(folder, "demo")))
        for path in material:
            (demo / path.name).symlink_to(path.resolve())
        script = "".join(it.as_shell(demo) for it in page if it.language not in ("python", "text"))
        if program := "".join(it.code for it in page if it.language == "python"):
            script += f"cd {demo}\npython -c {shlex.quote(program)}\n"
        # `~/demo` is this copy, whatever the home.
        command = ["bash", "-euxo", "pipefail", "-c", script.replace("~/demo", str(demo))]
        shell = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            status = shell.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
        log.seek(0)
        printed = log.read()
    promised = (without_numbers(it.code) for it in page if it.language == "text")
    missing = [text for text in promised if text not in without_numbers(printed)]
    if status or missing:
        sys.exit(f"{printed}\nThe page ended with status {status}. It did not print: {missing}")


def broken_links() -> Iterator[str]:
    """Find the links to a file or a heading of the project that is not there."""
    names = subprocess.check_output(["git", "ls-files", "*.md"], cwd=ROOT, text=True).splitlines()
    for page in (ROOT / name for name in names):
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{page.relative_to(ROOT)} links to {path}#{anchor}"


def anchors(page: Path) -> set[str]:
    """Give the names by which a page's headings can be linked to."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def main() -> None:
    """Do as the arguments say."""
    parser = argparse.ArgumentParser(prog="python -m tests.guides", description=__doc__)
    parser.add_argument("pages", nargs="*", type=Path, default=PAGES)
    parser.add_argument("--suite", default="", help="take the blocks that are left to this step")
    parser.add_argument("--material", nargs="*", type=Path, default=[])
    parser.add_argument("--print", action="store_true", help="print the blocks, to run elsewhere")
    parser.add_argument("--links", action="store_true", help="check only the links")
    arguments = parser.parse_args()
    if arguments.links:
        sys.exit("\n".join(broken_links()) or None)
    for path in arguments.pages:
        page = list(blocks(path.resolve(), arguments.suite))
        if arguments.print:
            print(*(block.code for block in page), sep="", end="")
        elif page:
            run(page, arguments.material)
            print(f"ok  {len(page)} blocks of {path.name}", flush=True)


if __name__ == "__main__":
    main()
