"""Hosts ministack in this process.

That saves a network hop on every call, and lets the fakes share ministack's sessions, roles and rules. It needs some of
ministack's private names, so its version is pinned and they are all reached through this module.
"""

import asyncio
import contextvars
import importlib
import json
import os
import re
import secrets
import subprocess
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

from .call import AwsError, Check, Identity, Location
from .facts import Fact
from .web import Json, Request, Response

_checks: contextvars.ContextVar[list[Check] | None] = contextvars.ContextVar("checks", default=None)
_request: contextvars.ContextVar[Request | None] = contextvars.ContextVar("request", default=None)
_log_stream: contextvars.ContextVar[str | None] = contextvars.ContextVar("log_stream", default=None)

_TAG_VARIABLE = re.compile(r"\$\{(aws:PrincipalTag/[^}]+)\}")
_CHECKS_KEYS_SINGLY = Fact("dynamodb-checks-keys-singly")
_TRANSACTION_MEMBERS = {
    "dynamodb:PutItem": "Put",
    "dynamodb:DeleteItem": "Delete",
    "dynamodb:ConditionCheckItem": "ConditionCheck",
}


def module(name: str) -> Any:
    return importlib.import_module(f"ministack.{name}")


def wrap(module_name: str, function: str, wrapper: Callable[..., Any]) -> None:
    """Makes ministack call `wrapper(original, ...)` instead of one of its functions."""
    owner = module(module_name)
    setattr(owner, function, partial(wrapper, getattr(owner, function)))


def scope(location: Location) -> AbstractContextManager[None]:
    """Selects the account and region, which ministack reads from the context to find its state."""
    manager: AbstractContextManager[None] = module("core.responses").request_scope(*location)
    return manager


def current_location() -> Location:
    responses = module("core.responses")
    return Location(responses.get_account_id(), responses.get_region())


class Emulator:
    def __init__(self, url: str) -> None:
        os.environ.update(
            AUTH="true",
            AWS_ENDPOINT_URL=url,  # ministack's functions inherit this
            GATEWAY_PORT=url.rpartition(":")[2],
            MINISTACK_HOST="127.0.0.1",
            BIND_HOST="127.0.0.1",
            SFTP_ENABLED="0",
            IOT_MTLS_ENABLED="0",
            DOCKER_HOST="unix:///nonexistent/docker.sock",
            LOG_LEVEL="WARNING",
        )
        self._app = module("app").app
        wrap("core.iam_evaluator", "enforce", _enforce_and_note)
        wrap("core.iam_evaluator", "_resolve_condition_key", _condition_value)
        wrap("core.iam_evaluator", "_first_match", _match_with_variables)
        wrap("services.cloudformation.provisioners", "_physical_name", _name_by_region)
        # This function walks the sessions while other threads add to them. Expiry is checked at each use anyway.
        wrap("services.sts", "_evict_expired_sessions", lambda _: None)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    async def _start(self) -> None:
        inbox: asyncio.Queue[Json] = asyncio.Queue()
        outbox: asyncio.Queue[Json] = asyncio.Queue()
        self._lifespan = asyncio.create_task(self._app({"type": "lifespan"}, inbox.get, outbox.put))
        await inbox.put({"type": "lifespan.startup"})
        await outbox.get()

    def send(self, request: Request, checks: list[Check] | None = None) -> Response:
        """Returns ministack's response. The IAM checks that it makes are appended to `checks`."""
        return asyncio.run_coroutine_threadsafe(self._send(request, checks), self._loop).result()

    async def _send(self, request: Request, checks: list[Check] | None) -> Response:
        _checks.set(checks)
        _request.set(request)
        if request.headers.get("x-amz-target", "").startswith("Logs_"):
            _log_stream.set(json.loads(request.body).get("logStreamName"))
        inbox: asyncio.Queue[Json] = asyncio.Queue()
        inbox.put_nowait({"type": "http.request", "body": request.body})
        response, chunks = Response(500), []

        async def collect(message: Json) -> None:
            if message["type"] == "http.response.start":
                response.status = message["status"]
                response.headers = {k.decode().lower(): v.decode(errors="replace") for k, v in message["headers"]}
            else:
                chunks.append(message.get("body", b""))

        http = {
            "type": "http",
            "scheme": "https",  # as on AWS, or a policy that insists on TLS would refuse everything
            "method": request.method,
            "path": unquote(request.path),
            "raw_path": request.path.encode(),
            "query_string": request.query_string.encode(),
            "headers": [(name.encode(), value.encode("latin-1")) for name, value in request.headers.items()],
        }
        await self._app(http, inbox.get, collect)
        response.body = b"".join(chunks)
        return response


def _enforce_and_note(
    enforce: Callable[..., Any],
    key: str,
    action: str,
    service: str,
    region: str,
    resource_arn: str = "*",
    service_context: Json | None = None,
) -> Any:
    # AWS has no separate actions for batches, and authorizes on the log stream where ministack uses its group.
    if service in ("sqs", "sns"):
        action = action.removesuffix("Batch")
    if action == "logs:CreateLogGroup" or (service == "logs" and _log_stream.get()):
        resource_arn = f"{resource_arn.removesuffix(':*')}:log-stream:{_log_stream.get() or ''}"
    action, resource_arn = _as_aws_asks(action, resource_arn)
    if service == "dynamodb" and (partitions := _partitions_written(action)):
        # ministack repeats this check for each item of a transaction, and would have stopped at a denial.
        if any(check.action == action for check in _checks.get() or []):
            return None
        asked = [[it] for it in partitions] if _CHECKS_KEYS_SINGLY.holds(current_location()) else [partitions]
        contexts = [(service_context or {}) | {"dynamodb:LeadingKeys": keys} for keys in asked]
        refusals = (_ask(enforce, key, action, service, region, resource_arn, context) for context in contexts)
        return next((refusal for refusal in refusals if refusal is not None), None)
    return _ask(enforce, key, action, service, region, resource_arn, service_context)


def _partitions_written(action: str) -> list[str]:
    """Returns the partition keys that the request applies this action to. ministack does not give them to IAM."""
    request = _request.get()
    member = _TRANSACTION_MEMBERS.get(action)
    if request is None or member is None:
        return []
    body = json.loads(request.body)
    parts = [item[member] for item in body.get("TransactItems", [{member: body}]) if member in item]
    keys = (part.get("Item") or part.get("Key") or {} for part in parts)
    return sorted({key["pk"]["S"] for key in keys if "S" in key.get("pk", {})})


def _ask(
    enforce: Callable[..., Any],
    key: str,
    action: str,
    service: str,
    region: str,
    resource_arn: str,
    service_context: Json | None,
) -> Any:
    refusal = enforce(key, action, service, region, resource_arn, service_context)
    if (checks := _checks.get()) is not None:
        checks.append(Check(action, resource_arn, service_context or {}, refusal is None))
    return refusal


def _as_aws_asks(action: str, resource: str) -> tuple[str, str]:
    """Returns the action and resource that AWS would authorize.

    ministack uses the resource `*` for these calls, and treats reading one alias as listing them all.
    """
    request, location = _request.get(), current_location()
    if request is None:
        return action, resource
    if action == "lambda:ListAliases" and "/aliases/" in request.path:
        return "lambda:GetAlias", location.arn("lambda", f"function:{request.path.split('/')[3]}")
    if action == "ecs:RegisterTaskDefinition":
        return action, location.arn("ecs", f"task-definition/{json.loads(request.body)['family']}:*")
    if action == "ssm:GetParameters" and len(names := json.loads(request.body)["Names"]) == 1:
        return action, location.arn("ssm", f"parameter/{names[0].lstrip('/')}")
    return action, resource


def _name_by_region(name: Callable[..., str], stack: str, *rest: Any, **options: Any) -> str:
    """Adds the region to generated names. Otherwise stacks of one name in two regions would share their roles."""
    region = current_location().region
    return name(stack if region == Location().region else f"{stack}-{region}", *rest, **options)


def _condition_value(resolve: Callable[..., Any], key: str, context: Any) -> Any:
    """Resolves aws:PrincipalArn to a session's role, as AWS does. ministack resolves it to the session."""
    caller = Identity(context.principal_arn, "", "")
    if key.lower() == "aws:principalarn" and caller.role and (role := _role(caller.role_arn)):
        return role["Arn"]
    return resolve(key, context)


def _match_with_variables(match: Callable[..., Any], context: Any, statements: list[Any], effect: str) -> Any:
    """Fills in session tags in resources, which ministack does not. A resource whose tag is absent matches nothing."""

    def value(found: re.Match[str]) -> str:
        return str(context.principal_keys.get(found[1].lower(), found[0]))

    def filled(statement: Any) -> Any:
        if not any("${" in resource for resource in statement.resources):
            return statement
        return replace(statement, resources=[_TAG_VARIABLE.sub(value, it) for it in statement.resources])

    return match(context, [filled(statement) for statement in statements], effect)


def identity(key: str) -> Identity:
    iam, responses = module("core.iam_evaluator"), module("core.responses")
    account = responses._account_from_sts_session(key) or iam.find_iam_access_key_account(key)
    found = iam.resolve_credential(key, account or (key if key.isdigit() else Location().account))
    if isinstance(found, iam.CredentialResolutionError):
        raise AwsError(found.code, found.message, 403)
    return Identity(found.principal_arn, key, found.secret_access_key, found.session_token)


def allows(caller: Identity, region: str, action: str, resource: str, context: Json) -> bool:
    iam = module("core.iam_evaluator")

    def ask() -> bool:
        iam.pin_request_origin("127.0.0.1", True)
        with scope(Location(caller.account, region)):
            return iam.enforce(caller.key, action, action.partition(":")[0], region, resource, context) is None

    # Use a new context, because the request that is being served may be anonymous.
    return contextvars.Context().run(ask)


def _role(arn: str) -> Json | None:
    role: Json | None = module("services.iam")._roles.get_scoped(arn.split(":")[4], None, arn.rpartition("/")[2])
    return role


def _document(policy: str | Json) -> Json:
    return dict(json.loads(policy)) if isinstance(policy, str) else policy


def trust_policy(role_arn: str) -> Json | None:
    role = _role(role_arn)
    return _document(role["AssumeRolePolicyDocument"]) if role else None


def role_policies(account: str, name: str) -> list[Json]:
    role = _role(f"arn:aws:iam::{account}:role/{name}") or {}
    resolve = module("core.iam_evaluator")._resolve_managed_policy_document
    attached = [resolve(arn, account) for arn in role.get("AttachedPolicies", [])]
    return [_document(policy) for policy in [*role.get("InlinePolicies", {}).values(), *attached] if policy]


def session_policy(caller: Identity) -> Json | None:
    """Returns the session policy that was passed when the role was assumed."""
    passed = module("services.sts")._sessions.get(caller.key, {}).get("SessionPolicies") or {}
    return _document(passed["Policy"]) if passed.get("Policy") else None


def session_tags(caller: Identity) -> Json:
    """Returns the session's tags as condition keys."""
    tags = module("services.sts")._sessions.get(caller.key, {}).get("SessionTags") or []
    return {f"aws:PrincipalTag/{tag['Key']}": tag["Value"] for tag in tags}


def resource_policy(arn: str) -> tuple[Json | None, str | None]:
    """Returns the policy on a resource, and the account that owns the resource."""
    if not arn.startswith("arn:"):
        return None, None
    if arn.split(":")[2] == "iam":
        return trust_policy(arn), arn.split(":")[4]
    service, region, account = arn.split(":")[2:5]
    # ministack finds a function or a key by its name alone, in whichever account is the current one.
    with scope(Location(account, region) if service in ("kms", "lambda") else current_location()):
        policy, owner = module("core.iam_evaluator")._resource_policy(service, arn) or (None, None)
    return (_document(policy) if policy else None), owner


def bucket_region(name: str) -> str | None:
    buckets = module("services.s3")._buckets._data
    return next((found.get("region") or "us-east-1" for key, found in list(buckets.items()) if key[-1] == name), None)


def invoked_processes(function_arn: str) -> list["subprocess.Popen[bytes]"]:
    """Returns the processes that are handling an invocation of the function. They are the rig's own children."""
    workers = [worker for pool in list(module("core.lambda_runtime")._workers.values()) for worker in list(pool)]
    found = [worker._proc for worker in workers if worker.in_use and worker.config["FunctionArn"] == function_arn]
    return [process for process in found if process and process.poll() is None]


def session(role_arn: str, name: str, tags: dict[str, str] | None = None) -> Identity:
    """Returns credentials for a role, whatever its trust policy says."""
    arn = f"arn:aws:sts::{role_arn.split(':')[4]}:assumed-role/{role_arn.rpartition('/')[2]}/{name}"
    made = Identity(arn, "ASIA" + secrets.token_hex(8).upper(), secrets.token_hex(20), secrets.token_hex(32))
    listed: Any = [{"Key": key, "Value": value} for key, value in (tags or {}).items()]
    record = {"Arn": arn, "UserId": name, "SecretAccessKey": made.secret, "SessionToken": made.token}
    module("services.sts").register_session(made.key, record | {"SessionTags": listed})
    return made


def add_resource_type(
    name: str, put: Callable[[Location, str, Json], tuple[str, Json]], delete: Callable[[Location, str], None]
) -> None:
    """Lets templates create a fake's resources. `put` receives a name to use if the properties have none."""

    def create(logical_id: str, properties: Json, stack: str) -> tuple[str, Json]:
        return put(current_location(), f"{stack}-{logical_id}", properties)

    module("services.cloudformation.provisioners")._RESOURCE_HANDLERS[name] = {
        "create": create,
        "update": lambda physical_id, _old, new, _stack: put(current_location(), physical_id, new),
        "delete": lambda physical_id, _properties: delete(current_location(), physical_id),
    }
