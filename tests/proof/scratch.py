"""Builds many deliberately broken versions of towpath as one binary, in a scratch copy of the source.

Each changed function is written out once for each change, behind a switch that an environment variable sets. So a
change costs a run of the tests, and no build of its own.
"""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
CORE = "shared/core/src/lib.rs"
# With no change switched on, this code prints the number of the first change in each function that is reached.
SWITCH = """
extern crate self as towpath_core;
pub fn switch(function: usize) -> usize {
    use std::sync::{LazyLock, Once};
    static CHOSEN: LazyLock<usize> = LazyLock::new(|| std::env::var("TOWPATH_SWITCH").unwrap().parse().unwrap());
    static REACHED: [Once; 10_000] = [const { Once::new() }; 10_000];
    if *CHOSEN == 0 {
        REACHED[function].call_once(|| println!("reached {function}"));
    }
    *CHOSEN
}
"""
# This relies on rustfmt: a body opens at the end of a line, and closes at the indentation of its `fn`.
FUNCTION = re.compile(r"^( *)(?:pub(?:\(\w+\))? )?(?:async )?fn [^{;]*\{$(.*?)^\1\}$", re.MULTILINE | re.DOTALL)


@cache
def read(file: str) -> str:
    """Returns a file as it was when first read, so that work in the checkout can go on meanwhile."""
    return (ROOT / file).read_text()


@dataclass(frozen=True)
class Change:
    """Replaces a file's characters from `start` to `end` with `text`. `number` switches the change on."""

    number: int
    name: str
    file: str
    start: int
    end: int
    text: str

    def body(self) -> tuple[int, int] | None:
        """Returns the range of the body of the function that contains the change."""
        bodies = (found.span(2) for found in FUNCTION.finditer(read(self.file)))
        return next(((start, end) for start, end in bodies if start <= self.start and self.end <= end), None)


def weave(source: str, changes: list[Change]) -> tuple[str, dict[Change, range]]:
    """Returns the file with all its changes behind switches, and the lines that each change takes up."""
    by_body = defaultdict(list)
    for change in changes:
        if body := change.body():
            by_body[body].append(change)
    woven, done, lines = "", 0, {}
    for (start, end), within in sorted(by_body.items()):
        numbers = " | ".join(str(change.number) for change in within)
        woven += f"{source[done:start]}\nlet switched_on = towpath_core::switch({within[0].number});\n"
        woven += f"if !matches!(switched_on, {numbers}) {{ return {{{source[start:end]}}}; }}\n"
        for change in within:
            first = woven.count("\n") + 1
            changed = source[start : change.start] + change.text + source[change.end : end]
            woven += f"if switched_on == {change.number} {{ return {{{changed}}}; }}\n"
            lines[change] = range(first, woven.count("\n") + 1)
        woven += "unreachable!()\n"
        done = end
    return woven + source[done:], lines


class Scratch:
    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = TARGET / name
        self.binary = self.folder / "engine"

    def build(self, changes: list[Change], opt_level: int) -> list[Change]:
        """Builds the stories and the simulation, and returns the changes that compile."""
        listed = subprocess.check_output(["git", "ls-files", "-coz", "--exclude-standard"], cwd=ROOT, text=True)
        files = {path: (ROOT / path).read_bytes() for path in listed.split("\0") if (ROOT / path).is_file()}
        files[CORE] += SWITCH.encode()
        # The target folder is shared, to reuse the dependencies. A different version keeps our own crates apart.
        version = f'version = "0.0.0-{self.name}"'.encode()
        files["Cargo.toml"] = re.sub(rb'(?m)^version = ".*"$', version, files["Cargo.toml"], count=1)
        # Finding the changes that do not compile takes several builds, so they are cached until the core changes.
        core = b"".join(content for path, content in sorted(files.items()) if path.startswith("shared/core/"))
        memo = self.folder / f"broken-{hashlib.sha256(core + repr(changes).encode()).hexdigest()[:16]}.json"
        known = set(json.loads(memo.read_text())) if memo.exists() else set()
        while True:
            changes = [change for change in changes if change.number not in known]
            woven, lines = dict(files), {}
            for file in {change.file for change in changes}:
                text, lines[file] = weave(read(file), [it for it in changes if it.file == file])
                woven[file] = text.encode()
            self.write(woven)
            errors = self.compile(opt_level)
            if not errors:
                return changes
            positions = [position for error in errors for position in positions_of(error)]
            broken = {it for file, line in positions for it, within in lines.get(file, {}).items() if line in within}
            if not broken:
                sys.exit("".join(error["rendered"] for error in errors))
            known |= {change.number for change in broken}
            memo.write_text(json.dumps(sorted(known)))

    def write(self, files: dict[str, bytes]) -> None:
        """Writes only the files that differ, so that cargo does not rebuild the others."""
        source = self.folder / "source"
        # A module that has become a folder would otherwise be there twice.
        for stale in [path for path in source.rglob("*.rs") if str(path.relative_to(source)) not in files]:
            stale.unlink()
        for name, content in files.items():
            path = source / name
            if not path.exists() or path.read_bytes() != content:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

    def compile(self, opt_level: int) -> list[Any]:
        command = [os.environ.get("CARGO", "cargo"), "build", "--test", "engine", "--no-default-features"]
        command += ["--package", "towpath-tests", "--message-format", "json"]
        for crate in ("towpath-core", "towpath-engine", "towpath-tests"):
            command += ["--config", f"profile.dev.package.{crate}.opt-level={opt_level}"]
        environment = os.environ | {"CARGO_TARGET_DIR": str(TARGET)}
        built = subprocess.run(command, cwd=self.folder / "source", env=environment, stdout=subprocess.PIPE, text=True)
        messages = [json.loads(line) for line in built.stdout.splitlines()]
        errors = [it["message"] for it in messages if it.get("message", {}).get("level") == "error"]
        if built.returncode == 0:
            self.binary.unlink(missing_ok=True)
            shutil.copy(next(it["executable"] for it in messages if it.get("executable")), self.binary)
        elif not errors:
            sys.exit("cargo failed")
        return errors

    def start(self, number: int, arguments: list[str], seeds: str, seconds: int) -> "subprocess.Popen[str]":
        """Runs tests with one change switched on, or none for 0, under limits on memory and processor time."""
        limited = ["bash", "-c", f'ulimit -c 0 -v 4000000 -t {seconds} && exec "$@"', "-"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TOWPATH_")}
        return subprocess.Popen(
            [*limited, str(self.binary), "--test-threads=1", "--nocapture", *arguments],
            env=environment | {"TOWPATH_SWITCH": str(number), "TOWPATH_SEEDS": seeds, "RUST_BACKTRACE": "0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )


def positions_of(error: Any) -> list[tuple[str, int]]:
    """Returns the file and line of an error, and of each macro call that it is in."""
    positions = []
    for span in (span for span in error["spans"] if span["is_primary"]):
        while span:
            positions.append((span["file_name"], span["line_start"]))
            span = span["expansion"] and span["expansion"]["span"]
    return positions
