"""Does a release take as long as its longest chain of work?"""

import random
from dataclasses import replace

from bench.peers import make
from bench.project import Project
from bench.setting import Setting
from bench.table import Line, Row, duration
from bench.timing import in_turns, median, raw
from bench.work import MARK, Step

ACCOUNTS, STEPS, SEED = 50, 4, 1


def durations() -> list[list[float]]:
    """Most are short and a few are long, as deployments are."""
    dice = random.Random(SEED)
    return [[round(min(3.0, dice.lognormvariate(-1.6, 1.0)), 3) for _ in range(STEPS)] for _ in range(ACCOUNTS)]


def name(account: int, step: int) -> str:
    return f"deploy.a{account}.s{step}"


def measure(setting: Setting) -> Row:
    seconds = durations()
    places = [(account, step) for account in range(ACCOUNTS) for step in range(STEPS)]
    lanes = [
        Step(name(account, step), (name(account, step - 1),) if step else (), f"sleep {seconds[account][step]}; {MARK}")
        for account, step in places
    ]
    barriers = [
        replace(work, needs=tuple(name(other, step - 1) for other in range(ACCOUNTS) if step))
        for work, (_, step) in zip(lanes, places, strict=True)
    ]
    environments = {
        f"a{account}": {"account": f"{account + 1:012}", "vars": {f"S{at}": str(it) for at, it in enumerate(own)}}
        for account, own in enumerate(seconds)
    }
    steps = [{"name": f"s{step}", "run": f"sleep $S{step}; {MARK}"} for step in range(STEPS)]
    pipeline = {"environments": environments, "stages": {"deploy": {"each": ["*"], "steps": steps}}}
    project = Project(setting, "towpath", pipeline, lanes)

    samples = in_turns(setting.repeats, {"towpath": project.first_run})
    # These two are all but pure sleep, so a second sample would only take time.
    samples["barriers"] = [make.run(setting.folder, barriers, ACCOUNTS)]
    samples["one by one"] = [make.run(setting.folder, lanes, 1)]

    ours, longest = median(samples["towpath"]), max(map(sum, seconds))

    def beside(what: str, side: str) -> Line:
        theirs = median(samples[side])
        return Line(what, f"{theirs / ours:.1f} times faster", duration(theirs))

    whole = f"{duration(ours)}, {ours / longest:.3f} times"
    lines = [
        Line("Beside the longest chain", whole, duration(longest), "at most 1.05 times", ours <= 1.05 * longest),
        beside("Beside a barrier after each step", "barriers"),
        beside("Beside one step at a time", "one by one"),
    ]
    return Row(f"{ACCOUNTS} accounts, {STEPS} uneven steps each", lines, raw(samples) | {"durations": seconds})
