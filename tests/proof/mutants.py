"""Tries the mutants that cargo-mutants makes of the decision rules against the stories and a few seeds."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from scratch import ROOT, Change, Scratch

RULES = "shared/core/src/decide/**/*.rs"
SIMULATION = "simulation::the_promises_hold_in_any_weather"
# A story that takes longer than this waits until the quick ones have passed.
QUICK_SECONDS = 0.05


def list_mutants() -> list[Change]:
    if not shutil.which("cargo-mutants"):
        sys.exit("this needs cargo-mutants: cargo install --locked cargo-mutants")
    command = ["cargo-mutants", "mutants", "--list", "--json", "--package", "towpath-core", "--file", RULES]
    mutants = json.loads(subprocess.check_output(command, cwd=ROOT))
    return [change_of(number, mutant) for number, mutant in enumerate(mutants, 1)]


def change_of(number: int, mutant: Any) -> Change:
    lines = (ROOT / mutant["file"]).read_text().splitlines(keepends=True)
    start, end = (
        sum(map(len, lines[: place["line"] - 1])) + place["column"] - 1
        for place in (mutant["span"]["start"], mutant["span"]["end"])
    )
    return Change(number, mutant["name"], mutant["file"], start, end, mutant["replacement"])


def run(scratch: Scratch, number: int, tests: list[str], seeds: str, seconds: float) -> str:
    """Stops at the first test that fails."""
    with scratch.start(number, ["--exact", "--nocapture", *tests], seeds) as process:
        assert process.stdout
        watchdog = threading.Timer(seconds, process.kill)
        watchdog.start()
        failed = any(line.rstrip().endswith("FAILED") or " is broken: " in line for line in process.stdout)
        hung = watchdog.finished.is_set()
        watchdog.cancel()
        if failed:
            process.kill()
    return "caught" if failed else "hung" if hung else "caught" if process.returncode else "missed"


def time_tests(scratch: Scratch, seeds: str) -> list[tuple[list[str], float]]:
    """The tests in rounds, cheapest first, with the time that each round takes."""
    listed = subprocess.check_output([scratch.binary, "--list", "stories::"], text=True)
    times = {}
    for test in [*re.findall(r"(?m)^(\S+): test$", listed), SIMULATION]:
        began = time.monotonic()
        if run(scratch, 0, [test], seeds, 600) != "missed":
            sys.exit(f"{test} fails without any mutant")
        times[test] = time.monotonic() - began
    quick = [test for test in times if times[test] < QUICK_SECONDS]
    rounds = [quick, *([test] for test in sorted(times.keys() - quick, key=times.__getitem__))]
    return [(tests, sum(times[test] for test in tests)) for tests in rounds if tests]


def build(scratch: Scratch, seeds: str, opt_level: int) -> dict[str, Any]:
    mutants = list_mutants()
    switchable = [mutant for mutant in mutants if mutant.body()]
    viable = scratch.build(switchable, opt_level)
    print(
        f"{len(mutants)} mutants: {len(mutants) - len(switchable)} are outside functions and cannot be switched, "
        f"{len(switchable) - len(viable)} do not compile, {len(viable)} can be tried"
    )
    return {"mutants": [(it.number, it.name) for it in viable], "seeds": seeds, "rounds": time_tests(scratch, seeds)}


def without_place(name: str) -> str:
    return re.sub(r":\d+:\d+", "", name)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/mutants", description=__doc__)
    parser.add_argument("--shard", default="0/1", metavar="K/N", help="every Nth mutant, from the Kth (0 to N-1)")
    parser.add_argument("--again", type=Path, metavar="LOG", help="only those that this earlier output has as missed")
    parser.add_argument("--seeds", default="0..20", metavar="FROM..TO", help="default: %(default)s")
    parser.add_argument("--opt-level", type=int, default=1, metavar="N", help="default: %(default)s")
    steps = parser.add_mutually_exclusive_group()
    steps.add_argument("--build-only", action="store_true", help="try nothing yet")
    steps.add_argument("--no-build", action="store_true", help="use the last build, as for a further shard")
    options, scratch = parser.parse_args(), Scratch("mutants")
    shard = re.fullmatch(r"(\d+)/(\d+)", options.shard)
    if not shard or int(shard[1]) >= int(shard[2]):
        parser.error("--shard is K/N, with K from 0 to N-1")
    record = scratch.folder / "build.json"
    if not options.no_build:
        record.write_text(json.dumps(build(scratch, options.seeds, options.opt_level)))
    elif not record.exists():
        parser.error("there is no build yet; leave out --no-build")
    if options.build_only:
        return
    built = json.loads(record.read_text())
    mutants = built["mutants"]
    if options.again:
        missed = {without_place(name) for name in re.findall(r"(?m)^missed +(.*)$", options.again.read_text())}
        mutants = [mutant for mutant in mutants if without_place(mutant[1]) in missed]

    def try_one(mutant: tuple[int, str]) -> str:
        results = (run(scratch, mutant[0], tests, built["seeds"], 5 + 6 * usual) for tests, usual in built["rounds"])
        result = next((result for result in results if result != "missed"), "missed")
        sys.stdout.write(f"{result:7}{mutant[1]}\n")
        sys.stdout.flush()
        return result

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        tally = Counter(pool.map(try_one, mutants[int(shard[1]) :: int(shard[2])]))
    print(f"{tally.total()} tried: {tally['caught']} caught, {tally['hung']} hung, {tally['missed']} missed")
    sys.exit(tally["missed"] > 0)


if __name__ == "__main__":
    main()
