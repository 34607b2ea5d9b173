"""GitHub's published OpenAPI description, which supplies the fake's replies and judges its traffic."""

import copy
import json
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from jsonschema import Draft4Validator

from .web import Json, Request

MODULES = Path(sys.prefix) / "github" / "node_modules"


def _with_nulls(schema: Json) -> Json:
    """Rewrites OpenAPI's `nullable` as JSON Schema."""
    if schema.get("nullable") is True and isinstance(schema.get("type"), str):
        schema["type"] = [schema["type"], "null"]
        if "enum" in schema:
            schema["enum"].append(None)
    return schema


@cache
def _description() -> Json:
    text = (MODULES / "@octokit/openapi/generated/api.github.com.json").read_text()
    description: Json = json.loads(text, object_hook=_with_nulls)
    return description


def _resolved(node: Json) -> Json:
    if "$ref" not in node:
        return node
    _, _, kind, name = node["$ref"].split("/")
    return _resolved(_description()["components"][kind][name])


def _errors(schema: Json, value: object) -> list[str]:
    validator = Draft4Validator({"allOf": [schema], "components": _description()["components"]})
    return [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(value)]


@dataclass(frozen=True)
class Operation:
    method: str
    template: str

    def match(self, method: str, path: str) -> dict[str, str] | None:
        found = re.fullmatch(re.sub(r"\{(\w+)}", r"(?P<\1>[^/]+)", self.template), path)
        return found.groupdict() if found and method == self.method else None

    @property
    def _described(self) -> Json:
        described: Json = _description()["paths"][self.template][self.method.lower()]
        return described

    def _reply(self, status: int) -> Json:
        reply: Json = _resolved(self._described["responses"][str(status)])["content"]["application/json"]
        return reply

    def example(self, status: int) -> Any:
        """Returns GitHub's example of a reply, or of one item if the reply is a list."""
        value = copy.deepcopy(_resolved(next(iter(self._reply(status)["examples"].values())))["value"])
        return value[0] if isinstance(value, list) else value

    def request_errors(self, request: Request, in_path: dict[str, str]) -> list[str]:
        known = {it["name"]: it["schema"] for it in map(_resolved, self._described.get("parameters", []))}
        errors = []
        for name, text in (request.query | in_path).items():
            if name not in known:
                errors.append(f"there is no parameter {name}")
            else:
                is_number = _resolved(known[name]).get("type") == "integer" and text.isdigit()
                errors += _errors(known[name], int(text) if is_number else text)
        if "requestBody" in self._described:
            schema = _resolved(self._described["requestBody"]["content"]["application/json"]["schema"])
            errors += _errors(schema | {"additionalProperties": False}, json.loads(request.body))
        return errors

    def reply_errors(self, status: int, value: object) -> list[str]:
        return _errors(self._reply(status)["schema"], value)
