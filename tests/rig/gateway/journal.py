"""Records what happened: in memory for the tests, and in the state folder for people and for the audit."""

import json
import threading
import time
from pathlib import Path
from typing import Any

from . import emulator
from .call import Call, Check, Identity
from .web import Json, plain

_LONGEST_VALUE = 4096


class Journal:
    def __init__(self, folder: Path) -> None:
        self.calls: list[Json] = []
        self.violations: list[str] = []
        self._folder = folder
        self._lock = threading.Lock()
        self._checked: set[tuple[str, str | None, str, str, str, bool]] = set()

    def append(self, file: str, text: str) -> None:
        with self._lock, (self._folder / file).open("a") as log:
            log.write(text.rstrip("\n") + "\n")

    def violation(self, text: str) -> None:
        """Records a request that AWS would not accept, or a reply that it would not send. One fails the test run."""
        self.violations.append(text)
        self.append("violations.log", text)

    def record(self, call: Call, error: str | None, fault: str | None) -> None:
        entry = {
            "time": time.time(),
            "service": call.service,
            "operation": call.name,
            "caller": call.caller.arn,
            "account": call.location.account,
            "region": call.location.region,
            "error": error,
            "fault": fault,
            "parameters": _shortened(call.params),
            "checks": [{"action": c.action, "resource": c.resource, "allowed": c.allowed} for c in call.checks],
        }
        self.calls.append(entry)
        self.append("calls.jsonl", json.dumps(entry, default=plain))
        for check in call.checks:
            self.record_check(call.caller, call.location.region, check)

    def record_check(self, caller: Identity, region: str, check: Check) -> None:
        """Stores each distinct IAM check with the policies of that moment, because tests change them later."""
        partition = "".join(check.context.get("dynamodb:LeadingKeys", [])).partition("#")[0]
        key = (caller.account, caller.role, check.action, check.resource, partition, check.allowed)
        if caller.role is None or key in self._checked:
            return
        self._checked.add(key)
        policy, owner = emulator.resource_policy(check.resource)
        entry = vars(check) | {
            "context": check.context | emulator.session_tags(caller),
            "principal": caller.role_arn,
            "region": region,
            "policies": emulator.role_policies(caller.account, caller.role),
            "session_policy": emulator.session_policy(caller),
            "resource_policy": policy if check.action != "iam:PassRole" else None,
            "owner": owner,
        }
        self.append("checks.jsonl", json.dumps(entry))


def _shortened(value: Any) -> Any:
    match value:
        case dict():
            return {key: _shortened(item) for key, item in value.items()}
        case list():
            return [_shortened(item) for item in value]
        case bytes():
            return f"<{len(value)} bytes>"
        case str():
            return value[:_LONGEST_VALUE]
    return value
