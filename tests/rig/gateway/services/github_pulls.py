"""GitHub's pull requests, commit statuses, comments and App tokens.

Each reply is GitHub's own example with the fake's facts put in. Requests and replies are held to GitHub's description.
"""

import itertools
import json
import subprocess
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ..cloud import Cloud
from ..github_spec import MODULES, Operation
from ..web import Json, Request, Response

_KEYS = ["node", str(Path(__file__).parents[2] / "github_keys.mjs"), str(MODULES)]
_REPOSITORY = "/repos/{owner}/{repo}"
_REPOSITORY_ID = 1
_USER = "release-bot"
_APP = "towpath-app"


class RefusalError(Exception):
    def __init__(self, status: int, message: str = "Not Found") -> None:
        self.response = Response.json({"message": message, "status": str(status)}, status)


@dataclass
class Activity:
    """What one repository has besides its commits."""

    pulls: dict[int, Json] = field(default_factory=dict)
    statuses: list[Json] = field(default_factory=list)
    comments: list[Json] = field(default_factory=list)
    app: Json | None = None  # its `id` and its public `key`
    tokens: dict[str, Json] = field(default_factory=dict)  # the App's tokens, each with the request for it
    requests: list[str] = field(default_factory=list)


@dataclass
class Call:
    operation: Operation
    request: Request
    in_path: dict[str, str]
    name: str
    activity: Activity
    login: str = ""
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def body(self) -> Json:
        body: Json = json.loads(self.request.body)
        return body

    def page(self, items: list[Json]) -> list[Json]:
        size, page = min(int(self.request.query.get("per_page", 30)), 100), int(self.request.query.get("page", 1))
        if page * size < len(items):
            self.headers["link"] = f'<https://api.github.invalid/repositories/1?page={page + 1}>; rel="next"'
        return items[(page - 1) * size : page * size]


class PullRequests:
    def __init__(self, cloud: Cloud, token_of: Callable[[str], str | None]) -> None:
        self._cloud, self._token_of, self._ids = cloud, token_of, itertools.count(1)
        self.activity: dict[str, Activity] = defaultdict(Activity)
        comments = _REPOSITORY + "/issues/{issue_number}/comments"
        # Each operation, what it needs (a permission, or an App's JWT), the status of its success, and its handler.
        self._routes: list[tuple[Operation, str, int, Callable[[Call], object]]] = [
            (Operation("GET", _REPOSITORY + "/pulls"), "pull_requests:read", 200, self._list_pulls),
            (Operation("GET", _REPOSITORY + "/pulls/{pull_number}"), "pull_requests:read", 200, self._get_pull),
            (Operation("POST", _REPOSITORY + "/statuses/{sha}"), "statuses:write", 201, self._set_status),
            (Operation("GET", comments), "pull_requests:read", 200, self._list_comments),
            (Operation("POST", comments), "pull_requests:write", 201, self._add_comment),
            (Operation("PATCH", _REPOSITORY + "/issues/comments/{comment_id}"), "pull_requests:write", 200, self._edit),
            (Operation("GET", "/user"), "user:read", 200, lambda call: call.operation.example(200) | {"login": _USER}),
            (Operation("GET", "/app"), "jwt", 200, lambda call: call.operation.example(200) | {"slug": _APP}),
            (Operation("GET", _REPOSITORY + "/installation"), "jwt", 200, self._get_installation),
            (Operation("POST", "/app/installations/{installation_id}/access_tokens"), "jwt", 201, self._issue_token),
        ]

    def install_app(self, name: str) -> Json:
        """Installs a new App on the repository, and returns its id and its private key."""
        keys: Json = json.loads(subprocess.run([*_KEYS, "generate"], check=True, capture_output=True).stdout)
        app = self.activity[name].app = {"id": next(self._ids), "key": keys["public"]}
        return keys | {"id": app["id"]}

    def allows(self, name: str, token: str | None, need: str) -> bool:
        """Returns whether this is a token of the repository's App that has the permission."""
        grant, (permission, _, level) = self.activity[name].tokens.get(token or ""), need.partition(":")
        return grant is not None and grant["permissions"].get(permission) in (level, "write")

    def answer(self, request: Request, path: str) -> Response | None:
        """Returns None for a request that is none of these operations."""
        for operation, need, status, handle in self._routes:
            if (in_path := operation.match(request.method, path)) is None:
                continue
            name = f"{in_path['owner']}/{in_path['repo']}" if "repo" in in_path else ""
            call = Call(operation, request, in_path, name, self.activity[name])
            self._report(call, operation.request_errors(request, in_path))
            try:
                self._sign_in(call, need)
                call.activity.requests.append(f"{operation.method} {operation.template}")
                value = handle(call)
            except RefusalError as refusal:
                return refusal.response
            self._report(call, operation.reply_errors(status, value))
            response = Response.json(value, status)
            response.headers |= call.headers
            return response
        return None

    def _report(self, call: Call, errors: list[str]) -> None:
        for error in errors:
            self._cloud.journal.violation(f"GitHub {call.request.method} {call.request.target}: {error}")

    def _sign_in(self, call: Call, need: str) -> None:
        token = call.request.headers.get("authorization", "").removeprefix("Bearer ")
        if need == "jwt":
            for name, activity in list(self.activity.items()):
                if activity.app and call.name in ("", name):
                    claim = json.dumps({"jwt": token, "key": activity.app["key"], "issuer": activity.app["id"]})
                    if subprocess.run([*_KEYS, "verify"], input=claim.encode(), capture_output=True).returncode == 0:
                        call.name, call.activity = name, activity
                        return
            raise RefusalError(401, "A JSON web token could not be decoded")
        if token.startswith("ghs_"):
            if call.name and token not in call.activity.tokens:
                raise RefusalError(401, "Bad credentials")
            if not self.allows(call.name, token, need):
                raise RefusalError(403, "Resource not accessible by integration")
            call.login = f"{_APP}[bot]"
        elif (own := self._token_of(call.name)) and token != own:
            # GitHub hides a private repository from a good token that has no access to it.
            raise RefusalError(404)
        else:
            call.login = _USER

    def _get_installation(self, call: Call) -> object:
        assert call.activity.app
        # GitHub's example lacks fields of `account` that its schema requires.
        example = call.operation.example(200)
        account = {"name": "Example", "slug": "example", "created_at": None, "updated_at": None} | example["account"]
        return example | {"id": call.activity.app["id"], "account": account}

    def _issue_token(self, call: Call) -> object:
        token, expiry = f"ghs_{uuid.uuid4().hex}", datetime.now(UTC) + timedelta(hours=1)
        call.activity.tokens[token] = call.body
        issued = {"token": token, "expires_at": f"{expiry:%Y-%m-%dT%H:%M:%SZ}", "permissions": call.body["permissions"]}
        return issued | {"repository_selection": "selected"}

    def _list_pulls(self, call: Call) -> object:
        wanted = call.request.query.get("state", "open")
        pulls = [pull for _, pull in sorted(call.activity.pulls.items()) if wanted in (pull["state"], "all")]
        ordered = pulls if call.request.query.get("direction") == "asc" else pulls[::-1]
        return [_described_pull(call, pull) for pull in call.page(ordered)]

    def _get_pull(self, call: Call) -> object:
        if (pull := call.activity.pulls.get(int(call.in_path["pull_number"]))) is None:
            raise RefusalError(404)
        return _described_pull(call, pull)

    def _set_status(self, call: Call) -> object:
        if len(call.body["description"]) > 140:
            raise RefusalError(422, "Validation Failed")
        call.activity.statuses.append(call.body | {"sha": call.in_path["sha"]})
        return call.operation.example(201) | call.body

    def _list_comments(self, call: Call) -> object:
        comments = [it for it in call.activity.comments if it["number"] == int(call.in_path["issue_number"])]
        return [_described_comment(call, 200, comment) for comment in call.page(comments)]

    def _add_comment(self, call: Call) -> object:
        comment = self.add_comment(call.name, int(call.in_path["issue_number"]), call.login, call.body["body"])
        return _described_comment(call, 201, comment)

    def add_comment(self, name: str, number: int, login: str, body: str) -> Json:
        comment = {"id": next(self._ids), "number": number, "login": login, "body": body}
        self.activity[name].comments.append(comment)
        return comment

    def _edit(self, call: Call) -> object:
        # Whoever may write to a repository may edit anyone's comment.
        for comment in call.activity.comments:
            if comment["id"] == int(call.in_path["comment_id"]):
                comment["body"] = call.body["body"]
                return _described_comment(call, 200, comment)
        raise RefusalError(404)


def _described_pull(call: Call, pull: Json) -> Json:
    described: Json = call.operation.example(200)
    described |= {"number": pull["number"], "state": pull["state"], "title": pull["title"]}
    # In the example, the items of these lists lack fields that the schema requires.
    described |= {"labels": [], "requested_teams": []}
    described["base"] |= {"ref": "main", "repo": described["base"]["repo"] | {"id": _REPOSITORY_ID}}
    repository = described["head"]["repo"] | {"id": _REPOSITORY_ID + pull["is_fork"]}
    described["head"] |= {"ref": pull["branch"], "sha": pull["head"], "repo": repository}
    return described


def _described_comment(call: Call, status: int, comment: Json) -> Json:
    described: Json = call.operation.example(status)
    user = described["user"] | {"login": comment["login"]}
    return described | {"id": comment["id"], "body": comment["body"], "user": user}
