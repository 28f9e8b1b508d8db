"""Fail if the files of a crate, or the modules of a folder, depend on one another in a circle.

A file depends on the files that define what it names, however that is re-exported, and on those
whose `impl` of another file's type has a method that it calls. `mod` and `pub use` are not uses.
"""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

CRATES = ["core", "host", "ffi", "ffi/common", "ffi/python"]
ROOTS = [*(f"{crate}/src/lib.rs" for crate in CRATES), "host/src/bin/pumice/main.rs"]

NOT_CODE = re.compile(r"""//[^\n]*|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL)
TESTS = re.compile(
    r"#\[cfg\((?:all\()?test\b.*\n(?:#.*\n)*(?:pub\S* )?mod \w+(?:;| \{(?s:.*?)\n\})"
)
USE = re.compile(r"^[ \t]*(pub(?:\([^)]*\))? )?use ([^;]*);", re.MULTILINE)
IMPL = re.compile(
    r"^impl(?:<[^{\n]*?>)? (\w+)(?:<[^{\n]*>)? \{\n(.*?)^\}", re.MULTILINE | re.DOTALL
)

Name = tuple[str, ...]
Graph = Mapping[Name, set[Name]]


@dataclass
class File:
    """A module's code, without comments, strings, tests or `use` items."""

    code: str
    scope: dict[str, Name]
    private_imports: list[Name]


def leaves(tree: str) -> Iterator[tuple[str, Name]]:
    """List each name that a `use` tree brings in, with its path."""
    prefixes: list[Name] = [()]
    for text, end in re.findall(r"([^{},]*)([{},]|$)", tree):
        words, _, alias = text.strip().partition(" as ")
        path = prefixes[-1] + tuple(word for word in words.split("::") if word not in ("", "self"))
        if end == "{":
            prefixes.append(path)
        elif words:
            yield alias or path[-1], path
        if end == "}":
            prefixes.pop()


def read(path: Path, module: Name = ()) -> dict[Name, File]:
    """Read the file at `path` and those of the modules that it declares."""
    code = TESTS.sub("", NOT_CODE.sub("", path.read_text()))
    uses = [(public, *leaf) for public, tree in USE.findall(code) for leaf in leaves(tree)]
    scope = {name: target for _, name, target in uses}
    private = [target for public, _, target in uses if not public]
    files = {module: File(USE.sub("", code), scope, private)}
    folder = path.parent if path.stem in ("mod", "lib", "main") else path.with_suffix("")
    for child in re.findall(r"\bmod (\w+);", code):
        alone = folder / f"{child}.rs"
        files |= read(alone if alone.exists() else folder / child / "mod.rs", (*module, child))
    return files


def home(files: Mapping[Name, File], module: Name, path: Name) -> Name:
    """Give the module that defines what `path` names in `module`, or that one if it is foreign."""
    if not path:
        return module
    first, rest = path[0], path[1:]
    if first in ("crate", "super"):
        return home(files, module[:-1] if first == "super" else (), rest)
    imported = files[module].scope.get(first, (first,))
    # A function may have the name of a module.
    if (*module, first) in files and (rest or imported == (first,)):
        return home(files, (*module, first), rest)
    if imported == (first,):
        macro = f"macro_rules! {first} "
        return next((name for name in files if not module and macro in files[name].code), module)
    return module if imported[0] == first and rest else home(files, module, imported + rest)


def dependencies(files: Mapping[Name, File]) -> Graph:
    """Give the files that each one uses."""
    functions = Counter(name for f in files.values() for name in re.findall(r"fn (\w+)", f.code))
    methods = {
        method: (module, owner)
        for module, file in files.items()
        for owner, body in IMPL.findall(file.code)
        if owner in file.scope
        for method in re.findall(r"pub\S* (?:\w+ )?fn (\w+)", body)
        if functions[method] == 1
    }
    graph = {}
    for module, file in files.items():
        named = re.findall(r"(?<![\w.:])\w+(?:::\w+)*", file.code)
        paths = {tuple(path.split("::")) for path in named if "::" in path or path in file.scope}
        homes = {home(files, module, path) for path in paths}
        # An imported module counts through the paths that start with it.
        items = (path for path in file.private_imports if not path[-1].islower())
        homes |= {home(files, module, path) for path in items}
        called = re.findall(r"(?:\.|::)(\w+)(?:\(|::<)", file.code)
        for name in methods.keys() & called:
            # A single word may as well be a method of the standard library's.
            if "_" in name or any(path.startswith(methods[name][1]) for path in named):
                homes.add(methods[name][0])
        graph[module] = {used for used in homes if re.search(r"\{", files[used].code)} - {module}
    return graph


def among_siblings(graph: Graph) -> Graph:
    """Give the dependencies among the files and whole folders that share a folder."""
    siblings = defaultdict(set)
    for user, all_used in graph.items():
        for used in all_used:
            parting = [at for at, (a, b) in enumerate(zip(user, used, strict=False)) if a != b]
            if parting:
                siblings[user[: parting[0] + 1]].add(used[: parting[0] + 1])
    return siblings


def circles(graph: Graph) -> Iterator[list[Name]]:
    """List circles that share no edge, until none is left."""
    left = {user: set(used) for user, used in graph.items()}
    while True:
        try:
            return TopologicalSorter(left).prepare()
        except CycleError as error:
            circle = error.args[1][::-1]
            yield circle
            for user, used in pairwise(circle):
                left[user].remove(used)


def faults(root: Path) -> list[str]:
    """Describe each circle in the crate whose root file is `root`."""
    graph = dependencies(read(root))
    found = (*circles(graph), *circles(among_siblings(graph)))
    return sorted({" uses ".join("::".join(name) or root.stem for name in it) for it in found})


if __name__ == "__main__":
    top = Path(__file__).parents[1]
    sys.exit("\n".join(f"{root}: {it}" for root in ROOTS for it in faults(top / root)) or None)
