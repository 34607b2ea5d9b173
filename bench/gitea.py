"""A real Gitea on loopback, with repositories that can be filled quickly."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.setting import Setting, UnmeasuredError, call, running

OWNER = "acme"
SETTINGS = """\
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[repository]
ROOT = {folder}/repositories
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 60000
[security]
INSTALL_LOCK = true
[webhook]
ALLOWED_HOST_LIST = loopback
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""


def wait_for(what: str, seconds: float, holds: Callable[[], object], pause: float = 0.2) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise UnmeasuredError(f"gave up waiting for {what}")
        time.sleep(pause)


def git(folder: Path, *words: str, text: str = "") -> str:
    """Runs git without the user's configuration. `text` is its standard input."""
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.com", *words]
    done = subprocess.run(command, cwd=folder, env=env, input=text, capture_output=True, text=True)
    if done.returncode != 0:
        raise UnmeasuredError(f"`git {words[0]}` failed:\n{done.stderr[-2000:]}")
    return done.stdout.strip()


@dataclass(frozen=True)
class Gitea:
    folder: Path
    port: int
    token: str

    def attempt(self, method: str, path: str, **body: Any) -> tuple[int, bytes]:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)) as connection:
            try:
                connection.request(method, f"/api/v1/{path}", json.dumps(body) if body else None, headers)
            except ConnectionRefusedError:
                return 0, b""
            reply = connection.getresponse()
            return reply.status, reply.read()

    def call(self, method: str, path: str, **body: Any) -> None:
        status, reply = self.attempt(method, path, **body)
        if not 200 <= status < 300:
            raise UnmeasuredError(f"Gitea answered {method} {path} with {status}: {reply[:500].decode()}")

    def create(self, name: str, clone: Path) -> None:
        """Creates a private repository from the files in `clone`, which gets it as its origin."""
        self.call("POST", "user/repos", name=name, private=True, default_branch="main")
        git(clone, "init", "--initial-branch=main")
        git(clone, "remote", "add", "origin", f"http://{OWNER}:{self.token}@127.0.0.1:{self.port}/{OWNER}/{name}.git")
        git(clone, "add", "--all")
        git(clone, "commit", "--message=Begin")
        git(clone, "push", "origin", "main")

    def stored(self, name: str) -> Path:
        return self.folder / "repositories" / OWNER / f"{name}.git"

    def add_tags(self, name: str, count: int) -> None:
        """Writes the tags into the repository on disk, because Gitea takes minutes to digest a push of thousands."""
        stored = self.stored(name)
        git(stored, "update-ref", "--stdin", text="".join(f"create refs/tags/v0.{at} main\n" for at in range(count)))
        git(stored, "pack-refs", "--all")

    def open_pull_requests(self, name: str, clone: Path, count: int) -> None:
        """Opens pull requests into `main`, each from a branch with a commit of its own."""
        branches = [f"change-{at}" for at in range(count)]
        commits = (
            f"commit refs/heads/{branch}\ncommitter Bench <bench@example.com> now\ndata <<END\n{branch}\nEND\n"
            f"from refs/heads/main\nM 644 inline {branch}\ndata <<END\nchanged\nEND\n"
            for branch in branches
        )
        git(clone, "fast-import", "--quiet", "--date-format=now", text="".join(commits))
        git(clone, "push", "origin", *branches)

        def open_one(branch: str) -> None:
            self.call("POST", f"repos/{OWNER}/{name}/pulls", head=branch, base="main", title=branch)

        # Gitea learns of a pushed branch a moment after the push ends.
        self.flush()
        # For each pull request Gitea pushes to itself. Its hooks do nothing then, but take a second to start.
        hooks = self.stored(name) / "hooks"
        aside = hooks.rename(hooks.with_name("hooks-aside"))
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(open_one, branches))
        self.flush()
        aside.rename(hooks)

    def flush(self) -> None:
        """Waits until Gitea has done the work that it queued."""
        call(*command(self.folder), "manager", "flush-queues", "--timeout=30m", cwd=self.folder, env=env(self.folder))

    def add_webhook(self, name: str, url: str, secret: str) -> None:
        config = {"url": url, "content_type": "json", "secret": secret}
        events = ["push", "create", "delete", "pull_request"]
        self.call("POST", f"repos/{OWNER}/{name}/hooks", type="gitea", active=True, events=events, config=config)


def command(folder: Path) -> list[str | Path]:
    if not (program := os.environ.get("TOWPATH_GITEA") or shutil.which("gitea")):
        raise UnmeasuredError("this row needs Gitea, as `gitea` on the PATH or in $TOWPATH_GITEA")
    return [program, "--work-path", folder, "--config", folder / "app.ini"]


def env(folder: Path) -> dict[str, str]:
    return {"HOME": str(folder), "USER": "git"}


@contextmanager
def started(setting: Setting) -> Iterator[Gitea]:
    folder = setting.folder / "gitea"
    folder.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "app.ini").write_text(SETTINGS.format(port=port, folder=folder))
    call(*command(folder), "migrate", cwd=folder, env=env(folder))
    user = f"--username {OWNER} --password a-long-password --email {OWNER}@example.com --admin"
    create = f"admin user create {user} --access-token --access-token-scopes all"
    said = call(*command(folder), *create.split(), cwd=folder, env=env(folder))
    gitea = Gitea(folder, port, next(word for word in said.split() if len(word) == 40))
    options = {"cwd": folder, "env": env(folder) | {"PATH": os.environ["PATH"]}, "stderr": subprocess.STDOUT}
    with (folder / "log").open("w") as log, running(*command(folder), "web", stdout=log, **options):
        wait_for("Gitea to start", 120, lambda: gitea.attempt("GET", "user")[0] == 200)
        yield gitea
