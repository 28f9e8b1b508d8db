"""Prints a manual page made from a command's `--help`, so that the two cannot differ.

Usage: manual.py PATH-OF-PUMICE
"""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator

# A flag, an argument or a command, with its text if that is on the same line.
ENTRY = re.compile(r"(?: {2}| {6}(?=--))(\S.*?)(?: {2,}(.*))?")


def ask(*words: str) -> str:
    """Return what the command prints."""
    return subprocess.check_output([sys.argv[1], *words], text=True)


def escape(text: str) -> str:
    """Keep roff from reading text as requests, and from turning a flag's dashes into hyphens."""
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("`", r"\(ga").replace("'", r"\(aq")
    return r"\&" + re.sub(r"[^\x00-\x7f]", lambda found: rf"\[u{ord(found[0]):04X}]", text)


def convert(text: str) -> Iterator[str]:
    """Turn one of clap's help texts, in its short or its long layout, into roff."""
    for line in filter(str.strip, text.splitlines()):
        if entry := ENTRY.fullmatch(line):
            yield f".TP\n\\fB{escape(entry[1])}\\fR"
            if entry[2]:
                yield f"{escape(entry[2])}\n.br"
        elif line.startswith(" "):
            yield f"{escape(line.strip())}\n.br"
        elif re.fullmatch(r"[\w ]+:", line):
            yield f".SS {escape(line[:-1])}"
        else:
            yield f".PP\n{escape(line)}"


def main() -> None:
    """Print the overview, and then a section for each command."""
    overview = ask("--help")
    summary, rest = overview.split("\n", 1)
    moment = time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", time.time())))
    print(f'.TH PUMICE 1 {time.strftime("%F", moment)} "{ask("--version").strip()}"')
    print(".nh\n.ad l")
    print(f".SH NAME\npumice \\- {summary[0].lower()}{summary[1:]}")
    print(".SH DESCRIPTION", *convert(rest), sep="\n")
    commands = overview.split("Commands:\n")[1].split("\n\n")[0]
    for name in re.findall(r"^  (?!help )(\S+)", commands, re.MULTILINE):
        print(f'.SH "PUMICE {name.upper()}"', *convert(ask(name, "--help")), sep="\n")


if __name__ == "__main__":
    main()
