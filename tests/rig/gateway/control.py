"""The rig's control API for tests: `POST /_rig/<verb>`, with the verb's arguments as a JSON object.

Every verb also takes `account` and `region`, and receives them as a Location.
"""

import base64
import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from . import emulator, facts
from .call import HOME_ACCOUNT, HOME_REGION, AwsError, Location
from .cloud import Cloud
from .crashes import DRIVER
from .faults import Fault
from .services import codebuild, codecommit, github
from .services.functions import Functions
from .services.sns import Sns
from .web import Json, Request, Response, plain

PREFIX = "/_rig/"


class Control:
    def __init__(self, cloud: Cloud, hub: github.GitHub, functions: Functions) -> None:
        self._cloud, self._github, self._functions = cloud, hub, functions
        commits, sns = cloud.services["codecommit"], cloud.services["sns"]
        assert isinstance(commits, codecommit.CodeCommit)
        assert isinstance(sns, Sns)
        self._codecommit, self._sns = commits, sns

    def answer(self, request: Request) -> Response:
        service, _, verb = request.path.removeprefix(PREFIX).rpartition("/")
        owner = self._cloud.services[service] if service else self
        action: Callable[..., object] = getattr(owner, "control_" + verb.replace("-", "_"))
        arguments = json.loads(request.body or b"{}", object_hook=_with_bytes)
        location = Location(arguments.pop("account", HOME_ACCOUNT), arguments.pop("region", HOME_REGION))
        try:
            return Response.json(action(location, **arguments))
        except AwsError as error:
            return Response.json({"code": error.code, "message": error.message}, 400)

    def control_aws(
        self,
        location: Location,
        service: str,
        operation: str,
        parameters: Json,
        role: str | None = None,
        tags: dict[str, str] | None = None,
    ) -> Json:
        """Calls any operation as the account's administrator or as a role. Bytes are text or {"base64": ...}."""
        session = emulator.session(role, "test", tags) if role else None
        client = self._cloud.client(session, location.region) if session else self._cloud.admin(location)
        return client(service, operation, **parameters)

    def control_download(self, location: Location, bucket: str, key: str) -> str:
        """Returns an object in base64, because the verb `aws` returns bytes as text."""
        return base64.b64encode(self._cloud.admin(location)("s3", "GetObject", Bucket=bucket, Key=key)["Body"]).decode()

    def control_credentials(self, _location: Location, role: str, session: str = "test") -> dict[str, str]:
        return emulator.session(role, session).environment()

    def control_policies(self, location: Location, role: str) -> list[Json]:
        return emulator.role_policies(location.account, role)

    def control_commit(
        self,
        location: Location,
        repository: str,
        files: dict[str, str | Json | None],
        branch: str = "main",
        message: str = "Change files",
        author: str = "author@example.com",
    ) -> str:
        """Commits and pushes, creating the repository if needed. `owner/name` is on GitHub, others on CodeCommit."""
        hosted, announce = self._hosted(location, repository)
        revision = hosted.git.commit(branch, files, message, author)
        announce()
        return revision

    def control_ref(self, location: Location, repository: str, ref: str, to: str | None) -> None:
        """Moves or creates a branch or a tag, or deletes it if `to` is null."""
        hosted, announce = self._hosted(location, repository)
        hosted.git.git("update-ref", *([ref, to] if to else ["-d", ref]))
        announce()

    def _hosted(self, location: Location, name: str) -> tuple[github.Hosted | codecommit.Hosted, Callable[[], None]]:
        if "/" in name:
            on_github = self._github.ensure(name)
            return on_github, lambda: self._github.announce(on_github)
        on_aws = self._codecommit.ensure(location, name)
        return on_aws, lambda: self._codecommit.announce(on_aws)

    def control_github(
        self,
        _location: Location,
        repository: str,
        token: str | None = None,
        webhook: Json | None = None,
        limited_until: int = 0,
        diff_status: int | None = None,
    ) -> None:
        """Makes a repository private, adds a webhook ({url, secret}), or sets the faults of `github.Hosted`."""
        hosted = self._github.ensure(repository)
        hosted.limited_until, hosted.diff_status = limited_until, diff_status
        hosted.token = token or hosted.token
        hosted.webhooks += [webhook] if webhook else []

    def control_github_app(self, _location: Location, repository: str) -> Json:
        """Installs a new App, and returns its `id` and its private key as `pkcs1` and `pkcs8`."""
        return self._github.pulls.install_app(repository)

    def control_github_pulls(
        self,
        _location: Location,
        repository: str,
        numbers: list[int],
        branch: str,
        state: str = "open",
        is_fork: bool = False,
        title: str = "Change files",
    ) -> None:
        """Opens, updates or closes pull requests from the head of a branch into `main`."""
        git = self._github.ensure(repository).git
        head = git.refs()[f"refs/heads/{branch}"]
        git.git("update-ref", "--stdin", stdin="".join(f"update refs/pull/{n}/head {head}\n" for n in numbers).encode())
        pull = {"head": head, "branch": branch, "state": state, "is_fork": is_fork, "title": title}
        self._github.pulls.activity[repository].pulls |= {number: pull | {"number": number} for number in numbers}

    def control_github_comment(self, _location: Location, repository: str, number: int, login: str, body: str) -> None:
        self._github.pulls.add_comment(repository, number, login, body)

    def control_github_activity(self, _location: Location, repository: str, revoke_tokens: bool = False) -> Json:
        """Returns the repository's `statuses` and `comments`, its App's `tokens`, and the `requests` about them."""
        activity = self._github.pulls.activity[repository]
        seen = asdict(activity)
        if revoke_tokens:
            activity.tokens.clear()
        return seen

    def control_webhook(self, _location: Location, url: str, secret: str, body: str, event: str = "push") -> int:
        return self._github.post(url, secret, event, body.encode()).status

    def control_confirm(self, _location: Location, address: str) -> None:
        self._sns.confirm_all(address)

    def control_mail(self, _location: Location, address: str) -> list[Json]:
        return self._sns.mail_of(address)

    def control_events(self, _location: Location, mentions: str, mode: str) -> None:
        self._cloud.events.set_mode(mentions, mode)

    def control_emit(self, location: Location, source: str, kind: str, detail: Json) -> None:
        self._cloud.events.emit(location, source, kind, [], detail)

    def control_emitted(self, _location: Location, mentions: str = "") -> list[Json]:
        return _mentioning(self._cloud.events.emitted, mentions)

    def control_sweep(self, location: Location, mentions: str = "") -> None:
        self._cloud.events.fire_schedules(location, mentions)

    def control_fault(self, _location: Location, **fault: Any) -> None:
        self._cloud.faults.add(Fault(**fault))

    def control_replay(self, _location: Location, mentions: str, replies: dict[str, list[Json]]) -> list[Json]:
        """Answers these operations with these replies from now on. Returns the calls that earlier ones answered."""
        return self._cloud.replay.replace(mentions, replies)

    def control_heal(self, _location: Location, mentions: str) -> None:
        self._cloud.faults.clear(mentions)

    def control_account(self, location: Location, kind: str | None = None, **settings: Any) -> Json:
        """Makes the account a `new` one or a `company`'s, or changes single fields of `accounts.Account`."""
        if kind == "new":
            builds = self._cloud.services["codebuild"]
            assert isinstance(builds, codebuild.CodeBuild)
            builds.control_limit(location, running=0, queued=0)
        return self._cloud.accounts.change(location, self._cloud.admin(location), kind, settings)

    def control_facts(self, location: Location, **answers: bool) -> dict[str, bool]:
        """Sets unconfirmed facts in the account: `{"NAME": false}` makes the rig do the opposite of its default."""
        return facts.set_all(location, answers)

    def control_crash(self, location: Location, seed: int, one_in: int) -> None:
        """From now on, kills the account's worker at about one in `one_in` of its calls."""
        self._cloud.crashes.plan(location, seed, one_in)

    def control_crashes(self, location: Location) -> Json:
        working = emulator.invoked_processes(location.arn("lambda", f"function:{DRIVER}"))
        return {"kills": self._cloud.crashes.kills(location), "working": len(working)}

    def control_hold(self, _location: Location, name: str) -> None:
        """Keeps a project's builds queued, or an application's deployments in progress."""
        self._cloud.faults.hold(name)

    def control_release(self, _location: Location, name: str) -> None:
        self._cloud.faults.release(name)

    def control_calls(
        self, _location: Location, service: str | None = None, operation: str | None = None, mentions: str = ""
    ) -> list[Json]:
        calls = list(self._cloud.journal.calls)
        return _mentioning(
            [c for c in calls if service in (None, c["service"]) and operation in (None, c["operation"])], mentions
        )

    def control_invocations(self, _location: Location, mentions: str = "") -> list[Json]:
        return _mentioning(self._functions.invocations, mentions)

    def control_usage(self, _location: Location) -> dict[str, float]:
        """Returns what roles and functions have used since the last call of this verb."""
        return self._cloud.meter.take()

    def control_violations(self, _location: Location) -> list[str]:
        return self._cloud.journal.violations


def _mentioning(entries: list[Json], text: str) -> list[Json]:
    return [entry for entry in list(entries) if text in json.dumps(entry, default=plain)]


def _with_bytes(value: Json) -> Json | bytes:
    return base64.b64decode(value["base64"]) if value.keys() == {"base64"} else value
