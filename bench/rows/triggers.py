"""What do many open pull requests and tags cost an idle poll, and a push?"""

import json
import os
import sqlite3
import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from typing import Any

from bench import gitea
from bench.gitea import OWNER, Gitea, git, wait_for
from bench.project import Project
from bench.proxy import Request, counting
from bench.setting import Setting, UnmeasuredError, running, say
from bench.table import Line, Row, duration
from bench.timing import Sample, interleaved, median, raw

PULL_REQUESTS, TAGS, HANDFUL, POLL_SECONDS = 200, 5_000, 6, 10
SECRET = "the-secret-of-the-webhook"
PIPELINE = {
    "triggers": {"review": {"pull-request": "main"}, "release": {"tag": "v*"}},
    "stages": {"build": {"triggers": ["push", "review", "release"], "steps": [{"run": "true"}]}},
}


class Side:
    """One repository, and the `towpath serve` that follows it. Proxies record what each sends to the other."""

    def __init__(self, setting: Setting, host: Gitea, name: str, stack: ExitStack) -> None:
        self.host, self.name, self.project = host, name, Project(setting, name, PIPELINE, [])
        self.outward, self.inward = stack.enter_context(counting(host.port)), stack.enter_context(counting(0))
        self.after_webhook: list[Sample] = []
        host.create(name, self.project.source)
        secrets = self.project.home / "secrets"
        secrets.mkdir(parents=True)
        for secret, value in {"token": host.token, "webhook": SECRET}.items():
            (secrets / secret).touch(0o600)
            (secrets / secret).write_text(value)

    @contextmanager
    def serving(self, poll: str) -> Iterator[None]:
        project, log = self.project, self.project.home.parent / "serve.log"
        source = ["--gitea", f"http://127.0.0.1:{self.outward.port}/{OWNER}/{self.name}", "--branch", "main"]
        options = ["--token-secret", "token", "--webhook-secret", "webhook", "--poll", poll, "--listen", "127.0.0.1:0"]
        how = {"cwd": project.source, "env": os.environ | project.env, "stdout": subprocess.PIPE}
        with (
            log.open("w") as errors,
            running(project.towpath, "serve", "--json", *source, *options, stderr=errors, **how) as it,
        ):
            printed = ""
            while it.stdout and not printed.endswith("}\n") and (line := it.stdout.readline()):
                printed += line
            if not printed:
                raise UnmeasuredError(f"`towpath serve` did not start:\n{log.read_text()[-2000:]}")
            self.inward.target = int(json.loads(printed)["url"].rpartition(":")[2])
            yield

    def runs(self, count: int) -> Any:
        return self.project.ask("runs", "--limit", str(count))

    def settle(self, runs: int) -> None:
        """Waits until that many runs have succeeded, and their reports have gone out."""

        def have_succeeded() -> bool:
            return [run["state"] for run in self.runs(runs)] == ["succeeded"] * runs

        wait_for(f"{runs} runs of {self.name}", 60 + 5 * runs, have_succeeded, pause=1 + runs / 50)
        wait_for("the reports", 600, lambda: time.time() - self.outward.requests[-1].ended > 3)
        self.host.flush()

    def creation(self, run: int) -> float:
        """Returns the time at which the run appears in the store. Its own record has only whole seconds to show."""
        with closing(sqlite3.connect(self.project.home / "state.db")) as database:
            select = ("SELECT 1 FROM records WHERE partition = ? AND sort = 'head'", (f"run#bench#{run}",))
            wait_for("the run of a push", 120, lambda: database.execute(*select).fetchall(), pause=0.002)
            return time.time()

    def push(self) -> Sample:
        source, before = self.project.source, len(self.inward.requests)
        git(source, "commit", "--allow-empty", "--message=Change")
        revision, run = git(source, "rev-parse", "HEAD"), self.runs(1)[0]["run"] + 1
        began = time.time()
        with ThreadPoolExecutor(1) as pool:
            watching = pool.submit(self.creation, run)
            git(source, "push", "origin", "main")
            created = watching.result()
        wait_for("the webhook", 10, lambda: self.inward.requests[before:])
        webhook = self.inward.requests[before]
        if webhook.status >= 300 or webhook.began > created or self.runs(1)[0]["revision"] != revision:
            raise UnmeasuredError(f"the push's webhook, answered with {webhook.status}, did not start run {run}")
        self.settle(1)
        self.after_webhook.append(Sample(created - webhook.began))
        return Sample(created - began)

    def idle_polls(self, count: int) -> list[list[Request]]:
        """Returns the requests of each poll, which a pause tells from the next. The first poll has cached nothing."""
        polls: list[list[Request]] = []
        before = len(self.outward.requests)

        def has_enough() -> bool:
            polls.clear()
            for request in self.outward.requests[before:]:
                if not polls or request.began - polls[-1][-1].ended > POLL_SECONDS / 4:
                    polls.append([])
                polls[-1].append(request)
            return len(polls) >= count + 2

        with self.serving(f"{POLL_SECONDS}s"):
            wait_for(f"{count} idle polls of {self.name}", 6 * POLL_SECONDS * (count + 2), has_enough)
        return polls[1 : count + 1]


def measure(setting: Setting) -> Row:
    with gitea.started(setting) as host, ExitStack() as stack:
        busy, quiet = sides = [Side(setting, host, name, stack) for name in ("busy", "quiet")]
        say(f"opening {PULL_REQUESTS} pull requests")
        host.open_pull_requests(busy.name, busy.project.source, PULL_REQUESTS)
        host.add_tags(busy.name, TAGS)
        # Polls are rare here, so that it is the webhook which starts each run.
        with busy.serving("1h"), quiet.serving("1h"):
            say("waiting for their runs")
            for side, runs in ((quiet, 1), (busy, 1 + PULL_REQUESTS)):
                side.settle(runs)
                host.add_webhook(side.name, f"http://127.0.0.1:{side.inward.port}/gitea/bench", SECRET)
            pushes = interleaved(setting.repeats, {side.name: side.push for side in sides})
        polls = {side.name: side.idle_polls(setting.repeats) for side in sides}
    webhooks = {side.name: side.after_webhook for side in sides}
    many, few = (statistics.median_high(map(len, polls[side.name])) for side in sides)
    lines = [Line("Requests of an idle poll", str(many), str(few), f"at most {HANDFUL}", many <= HANDFUL)]
    for what, samples in {"the start of `git push`": pushes, "the arrival of its webhook": webhooks}.items():
        ours, theirs = median(samples["busy"]), median(samples["quiet"])
        shown = f"{duration(ours)}, {ours / theirs:.2f} times"
        lines.append(Line(f"From {what} to the run", shown, duration(theirs), "within 1.5 times", ours <= 1.5 * theirs))
    requests = {name: [[asdict(request) for request in poll] for poll in taken] for name, taken in polls.items()}
    title = f"{PULL_REQUESTS} open pull requests and {TAGS:,} tags on Gitea, beside none"
    return Row(title, lines, {"pushes": raw(pushes), "webhooks": raw(webhooks), "polls": requests})
