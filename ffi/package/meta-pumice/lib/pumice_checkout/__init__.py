"""Reads what the recipe needs from a commit of Pumice, so that the layer keeps no copy of it."""

import re
import subprocess

# BitBake imports the submodules listed here.
BBIMPORTS: list[str] = []


def git(checkout: str, *words: str) -> str:
    """Return what Git prints."""
    return subprocess.check_output(["git", "-C", checkout, *words], text=True).strip()


def version(checkout: str, commit: str) -> str:
    """Return the workspace's version."""
    return strings(git(checkout, "show", f"{commit}:Cargo.toml"))["version"]


def strings(toml: str) -> dict[str, str]:
    """Return the keys that hold strings. BitBake runs on Pythons that have no `tomllib`."""
    return dict(re.findall(r'^(\w+) = "(.*)"$', toml, re.MULTILINE))


def crates(lock: str) -> list[tuple[str, str, str]]:
    """Return the address, BitBake's name and the SHA-256 of each outside crate in a Cargo.lock."""
    found = []
    for crate in map(strings, lock.split("[[package]]")[1:]):
        if "source" not in crate:
            continue
        name, number, source = crate["name"], crate["version"], crate["source"]
        # Cargo's own registry has an index that is named after its host.
        registry = re.fullmatch(r"registry\+.*/rust-lang/([^/]+)-index", source)
        if not registry:
            raise ValueError(f"the recipe cannot fetch {name} from {source}")
        address = f"crate://{registry[1]}/{name}/{number}"
        found.append((address, f"{name}-{number}", crate["checksum"]))
    return found
