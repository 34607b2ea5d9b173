"""GitHub's REST API for reading a repository, fetching it by git, and its push webhook."""

import base64
import hmac
import json
import re
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import unquote

from ..cloud import Cloud
from ..git import Commit, Repository
from ..web import Json, Request, Response
from .github_pulls import PullRequests

PREFIX = "/_github"
_NO_COMMIT = "0" * 40
_NOT_FOUND = Response.json({"message": "Not Found", "status": "404"}, 404)


@dataclass
class Hosted:
    name: str
    git: Repository
    token: str | None = None  # a repository with a token is private
    webhooks: list[Json] = field(default_factory=list)
    limited_until: int = 0  # until this second, requests without a token are refused
    diff_status: int | None = None  # the answer to any call that computes a diff
    announced: dict[str, str] = field(default_factory=dict)


class GitHub:
    def __init__(self, cloud: Cloud, deliver: Callable[[Request], Response]) -> None:
        self._cloud, self._deliver = cloud, deliver
        self._repositories: dict[str, Hosted] = {}
        self.pulls = PullRequests(cloud, lambda name: self.ensure(name).token if name else None)

    def ensure(self, name: str) -> Hosted:
        if name not in self._repositories:
            self._repositories[name] = Hosted(name, Repository(self._cloud.folder / "git"))
        return self._repositories[name]

    def announce(self, hosted: Hosted) -> None:
        before, hosted.announced = hosted.announced, hosted.git.refs()
        for ref in sorted(before.keys() | hosted.announced.keys()):
            old, new = before.get(ref, _NO_COMMIT), hosted.announced.get(ref, _NO_COMMIT)
            push = {"ref": ref, "before": old, "after": new, "created": old == _NO_COMMIT, "deleted": new == _NO_COMMIT}
            body = json.dumps(push | {"repository": {"full_name": hosted.name}}).encode()
            copies = {"doubled": 2, "dropped": 0}.get(self._cloud.events.mode_of(hosted.name)[1], 1)
            for webhook in hosted.webhooks * copies if old != new else []:
                self.post(webhook["url"], webhook["secret"], "push", body)

    def post(self, url: str, secret: str, event: str, body: bytes) -> Response:
        if not url.startswith(f"{self._cloud.url}/"):
            raise ValueError(f"webhooks go only to this rig, not to {url}")
        headers = {
            "host": self._cloud.url.removeprefix("http://"),
            "content-type": "application/json",
            "user-agent": "GitHub-Hookshot/rig",
            "x-github-event": event,
            "x-github-delivery": str(uuid.uuid4()),
            "x-hub-signature-256": "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest(),
        }
        return self._deliver(Request("POST", url.removeprefix(self._cloud.url), headers, body))

    def answer(self, request: Request) -> Response:
        path = unquote(request.path.removeprefix(PREFIX))
        if fetched := re.fullmatch(r"/([^/]+/[^/]+)\.git/(?:info/refs|git-upload-pack)", path):
            return self._serve_git(fetched[1], request)
        if "user-agent" not in request.headers:
            return Response(403, body=b"Please make sure your request has a User-Agent header")
        if response := self.pulls.answer(request, path):
            return response
        found = re.fullmatch(r"/repos/([^/]+/[^/]+)(?:/(git/ref/heads|(?:git/)?commits|branches|compare)/?(.*))?", path)
        hosted = self._repositories.get(found[1]) if found else None
        if found is None or hosted is None:
            return _NOT_FOUND
        token = request.headers.get("authorization", "").partition(" ")[2]
        if not self._may_read(hosted, token):
            return Response.json({"message": "Bad credentials"}, 401) if token else _NOT_FOUND
        if not token and time.time() < hosted.limited_until:
            refusal = Response.json({"message": "API rate limit exceeded for 192.0.2.1."}, 403)
            refusal.headers |= {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(hosted.limited_until)}
            return refusal
        if found[2] is None:
            about = {"full_name": hosted.name, "default_branch": "main", "private": bool(hosted.token)}
            return Response.json(about | {"clone_url": f"{self._cloud.url}{PREFIX}/{hosted.name}.git"})
        if found[2] == "commits" and not found[3]:
            return _log(hosted.git, request.query["sha"], int(request.query.get("per_page", 30)))
        return self._read(hosted, found[2], found[3], request.headers.get("accept") == "application/vnd.github.sha")

    def _may_read(self, hosted: Hosted, token: str | None) -> bool:
        return hosted.token in (None, token) or self.pulls.allows(hosted.name, token, "contents:read")

    def _serve_git(self, name: str, request: Request) -> Response:
        hosted = self._repositories.get(name)
        scheme, _, login = request.headers.get("authorization", "").partition(" ")
        password = base64.b64decode(login).decode().partition(":")[2] if scheme == "Basic" else None
        if hosted is None or not self._may_read(hosted, password):
            return Response(401, {"www-authenticate": 'Basic realm="GitHub"'})
        if not password and time.time() < hosted.limited_until:
            return Response(429, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(hosted.limited_until)})
        return hosted.git.serve(request, "upload-pack")

    def _read(self, hosted: Hosted, kind: str, name: str, id_only: bool) -> Response:
        if hosted.diff_status and kind in ("compare", "commits") and not id_only:
            errors = [{"resource": "Commit", "field": "diff", "code": "not_available"}]
            said = {"message": "Server Error: Sorry, this diff is taking too long to generate.", "errors": errors}
            return Response.json(said, hosted.diff_status)
        if kind == "git/commits" and not re.fullmatch("[0-9a-f]{40}", name):
            return _NOT_FOUND
        if kind == "compare":
            return _compare(hosted.git, *name.split("...", 1))
        commit = hosted.git.read_commit(f"refs/heads/{name}" if kind in ("git/ref/heads", "branches") else name)
        if commit is None:
            return (
                Response.json({"message": f"No commit found for SHA: {name}"}, 422) if kind == "commits" else _NOT_FOUND
            )
        match kind:
            case "git/ref/heads":
                return Response.json({"ref": f"refs/heads/{name}", "object": {"sha": commit.id, "type": "commit"}})
            case "branches":
                return Response.json({"name": name, "commit": _described(commit)})
            case "git/commits":
                described = _described(commit)
                return Response.json(described.pop("commit") | described)
        return Response(200, body=commit.id.encode()) if id_only else Response.json(_described(commit))


def _log(git: Repository, start: str, count: int) -> Response:
    if (first := git.read_commit(start)) is None:
        return _NOT_FOUND
    names = git.git("rev-list", f"--max-count={count}", first.id).decode().split()
    return Response.json([_described(commit) for name in names if (commit := git.read_commit(name))])


def _compare(git: Repository, base_name: str, head_name: str) -> Response:
    base, head = git.read_commit(base_name), git.read_commit(head_name)
    if base is None or head is None:
        return _NOT_FOUND
    ahead = git.git("rev-list", "--reverse", f"{base.id}..{head.id}").decode().split()
    commits = [_described(commit) for name in ahead if (commit := git.read_commit(name))]
    return Response.json({"ahead_by": len(ahead), "total_commits": len(ahead), "commits": commits})


def _described(commit: Commit) -> Json:
    date = datetime.fromtimestamp(commit.time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    person = {"name": commit.name, "email": commit.email, "date": date}
    return {
        "sha": commit.id,
        "commit": {"message": commit.message.rstrip("\n"), "author": person, "committer": person},
        "parents": [{"sha": parent} for parent in commit.parents],
    }
