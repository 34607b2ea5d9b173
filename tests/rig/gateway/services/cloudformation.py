"""CloudFormation: adds the checks and fields that ministack lacks, and lets tests hold or fail a stack."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlparse

from .. import accounts, emulator, policies
from ..call import AwsError, Call, Location
from ..cloud import Cloud, Service
from ..facts import Fact
from ..web import Json, Response

_MODULE = "services.cloudformation"
_STACK = "AWS::CloudFormation::Stack"
_LARGEST_BODY = 51_200
_CHANGES_PER_PAGE = 2  # small, to expose a caller that reads only one page
_NOT_UPDATABLE = ("_IN_PROGRESS", "_FAILED")
CARRY_TOKEN = Fact("stack-events-carry-token")
MASKS_NO_ECHO = Fact("stacks-mask-noecho")
REFUSES_UNKNOWN_TYPE = Fact("describe-type-refuses-unknown")
NEEDS_ONLY_STACK = Fact("change-sets-need-only-stack")
# By default a second request with the same token gets the first one's reply. If inverted, it is refused.
REPEATS = Fact("create-stack-repeats")
# By default a stack that is described by name is authorized on its id. If inverted, on `stack/NAME/*`.
MATCHES_ID = Fact("describe-stacks-matches-id")


@dataclass
class _Failure:
    location: Location
    stack: str
    resource: str | None
    reason: str
    times: int
    deleting: bool = False


class CloudFormation(Service):
    """`hold` takes a stack's name, to keep it in progress, or `NAME/change-sets`, to keep those pending."""

    name = "cloudformation"

    def __init__(self, cloud: Cloud) -> None:
        super().__init__(cloud)
        self._state = emulator.module(_MODULE)
        self._failures: list[_Failure] = []
        self._replies: dict[tuple[Location, str, str], Response] = {}
        self._unplannable: dict[tuple[Location, str], str] = {}
        self._stacks_of_change_sets: dict[str, str] = {}
        self._nested_change_sets: dict[tuple[str, str], str] = {}
        for module in ("changesets", "handlers"):
            emulator.wrap(f"{_MODULE}.{module}", "_deploy_stack_async", self._deploy)
        for module in ("changesets", "handlers", "stacks"):
            emulator.wrap(f"{_MODULE}.{module}", "_add_event", self._add_event)
        for module in ("provisioners", "stacks"):
            emulator.wrap(f"{_MODULE}.{module}", "_provision_resource", self._create_resource)
            emulator.wrap(f"{_MODULE}.{module}", "_update_resource", self._update_resource)
            emulator.wrap(f"{_MODULE}.{module}", "_delete_resource", self._delete_resource)
        for module in ("changesets", "engine", "handlers", "stacks"):
            emulator.wrap(f"{_MODULE}.{module}", "_evaluate_conditions", _conditions)
        emulator.wrap(f"{_MODULE}.stacks", "_property_recreation", _recreation)
        emulator.wrap("core.iam_actions", "extract_resource_arn", self._resource_of)
        emulator.wrap(f"{_MODULE}.stacks", "_sends_back_failed_update", self._rollback_touches)

    def _resource_of(self, extract: Callable[..., str], service: str, *args: Any) -> str:
        """Returns the resource to authorize. For a change set that is its stack, even if the call does not name it."""
        resource = extract(service, *args)
        is_described = service == self.name and "".join(args[4].get("Action", "")) == "DescribeStacks"
        if is_described and resource.endswith("/*"):
            if not MATCHES_ID.holds(emulator.current_location()):
                return f"{resource.removesuffix('*')}any"  # the IAM simulator would take `*` for a wildcard
            return str(self._state._stacks.get(resource.split("/")[1], {}).get("StackId", resource))
        if service != self.name or resource != "*":
            return resource
        named = "".join(args[4].get("ChangeSetName", ""))
        return self._stacks_of_change_sets.get(named, resource)

    def control_fail(
        self, location: Location, stack: str, reason: str, resource: str | None = None, times: int = 1
    ) -> None:
        """Fails the next changes to a resource of that stack or a nested one. `times=2` fails the rollback too."""
        self._failures.append(_Failure(location, stack, resource, reason, times))

    def control_fail_plan(self, location: Location, stack: str, cause: str) -> None:
        """Fails the stack's change sets: with `nested` those that include nested stacks, with `validation` all."""
        self._unplannable[location, stack] = cause

    def control_fail_deletion(self, location: Location, stack: str, resource: str, reason: str) -> None:
        """Fails the next deletion of that resource, as a bucket that is not empty does."""
        self._failures.append(_Failure(location, stack, resource, reason, 1, deleting=True))

    def _fail_if_asked(self, stack: str, resource: str | None, deleting: bool = False) -> None:
        for failure in (failure for failure in self._failures if failure.deleting == deleting):
            is_named = f"{stack}-".startswith(f"{failure.stack}-") and failure.resource in (None, resource)
            if failure.times and is_named and failure.location == emulator.current_location():
                failure.times -= 1
                raise ValueError(failure.reason)

    def _rollback_touches(self, touches: Callable[[str], bool], kind: str) -> bool:
        """Includes failed resources in a rollback. ministack leaves most of them out, so no rollback could fail."""
        return touches(kind) or any(it.times and it.location == emulator.current_location() for it in self._failures)

    def _create_resource(self, create: Callable[..., Any], kind: str, resource: str, new: Json, stack: str) -> Any:
        self._fail_if_asked(stack, resource)
        try:
            return create(kind, resource, new, stack)
        except ValueError as error:
            if kind != _STACK:
                raise
            # On AWS the parent's event does not say which resource failed, or why.
            raise ValueError("Embedded stack was not successfully created") from error

    def _update_resource(self, update: Callable[..., Any], *args: Any, **named: Any) -> Any:
        _, _, _, _, stack, resource, *_ = *args, None
        self._fail_if_asked(stack, resource)
        return update(*args, **named)

    def _delete_resource(self, delete: Callable[..., Any], *args: Any, **named: Any) -> Any:
        _, _, _, stack, resource, *_ = *args, None, None
        self._fail_if_asked(stack, resource, deleting=True)
        return delete(*args, **named)

    async def _deploy(self, deploy: Callable[..., Awaitable[None]], name: str, *args: Any, **named: Any) -> None:
        for change_set in self._state._change_sets.values():
            if (change_set["StackName"], change_set["ExecutionStatus"]) == (name, "AVAILABLE"):
                change_set["ExecutionStatus"] = "OBSOLETE"
        while self.cloud.faults.is_held(name):
            await asyncio.sleep(0.05)
        if self._state._stacks[name].get("_cancel_requested"):  # ministack forgets a cancel that arrives early
            self.control_fail(emulator.current_location(), name, "Resource update cancelled")
        await deploy(name, *args, **named)

    def _add_event(self, add: Callable[..., None], stack_id: str, *args: Any, **named: Any) -> None:
        add(stack_id, *args, **named)
        event = self._state._stack_events[stack_id][-1]
        if not CARRY_TOKEN.holds(emulator.current_location()):
            event.pop("ClientRequestToken", None)
        if event["PhysicalResourceId"] == stack_id:
            status = {"status": event["ResourceStatus"], "status-reason": event["ResourceStatusReason"]}
            token = event.get("ClientRequestToken", "")
            detail = {"stack-id": stack_id, "status-details": status, "client-request-token": token}
            kind = "CloudFormation Stack Status Change"
            self.cloud.events.emit(emulator.current_location(), "aws.cloudformation", kind, [stack_id], detail)
        elif event["ResourceType"] == _STACK and not event["PhysicalResourceId"]:
            prefix = f"{event['StackName']}-{event['LogicalResourceId']}-"
            nested = [stack["StackId"] for name, stack in self._state._stacks.items() if name.startswith(prefix)]
            event["PhysicalResourceId"] = nested[-1] if nested else ""

    def describe_stacks(self, call: Call) -> Response | Json:
        if MASKS_NO_ECHO.holds(call.location):
            return self.cloud.pass_on(call)
        reply = self.cloud.emulated_reply(call)
        reply["Stacks"] = [{key: it for key, it in stack.items() if it != ""} for stack in reply["Stacks"]]
        for stack in reply["Stacks"]:
            with emulator.scope(call.location):
                given = self._state._stacks[stack["StackName"]].get("_resolved_params", {})
            for parameter in stack.get("Parameters", []):
                parameter["ParameterValue"] = given[parameter["ParameterKey"]]["Value"]
            stack["Outputs"] = [{key: it for key, it in output.items() if it} for output in stack.get("Outputs", [])]
        return reply

    def describe_type(self, call: Call) -> Json:
        name = call.params["TypeName"]
        is_known = name in emulator.module(f"{_MODULE}.provisioners")._RESOURCE_HANDLERS
        if not is_known or not accounts.offers(call.location.region, name):
            if not REFUSES_UNKNOWN_TYPE.holds(call.location):
                raise AwsError("CFNRegistryException", f"The type '{name}' is not valid.")
            raise AwsError("TypeNotFoundException", f"The type '{name}' cannot be found.", 404)
        return {"Type": "RESOURCE", "TypeName": name}

    def create_stack(self, call: Call) -> Response:
        """Refuses a type that the region lacks, even where a condition leaves its resource out."""
        if unknown := accounts.unknown_types(call.location.region, call.params.get("TemplateBody", "")):
            message = f"Template format error: Unrecognized resource types: [{', '.join(unknown)}]"
            raise AwsError("ValidationError", message)
        request = (call.location, call.params["StackName"], call.params.get("ClientRequestToken", ""))
        if request in self._replies and not REPEATS.holds(call.location):
            raise AwsError("TokenAlreadyExistsException", "A client request token already exists.")
        reply = self._replies.get(request) or self.cloud.pass_on(call)
        if request[2] and reply.status == 200:
            self._replies[request] = reply
        return reply

    update_stack = create_stack

    def create_change_set(self, call: Call) -> Response | Json:
        self._check_role(call)
        self._check_template(call)
        with emulator.scope(call.location):
            stack = self._state._stacks.get(call.params["StackName"]) or {}
        status = stack.get("StackStatus", "")
        is_stuck = status.endswith(_NOT_UPDATABLE) and status != "REVIEW_IN_PROGRESS"
        if is_stuck or status == "ROLLBACK_COMPLETE":
            raise AwsError("ValidationError", f"Stack:{stack['StackId']} is in {status} state and can not be updated.")
        if status == "REVIEW_IN_PROGRESS" and call.params.get("ChangeSetType") != "CREATE":
            raise AwsError("ValidationError", f"Stack [{stack['StackName']}] does not exist")
        if status not in ("", "REVIEW_IN_PROGRESS", "DELETE_COMPLETE") and call.params.get("ChangeSetType") == "CREATE":
            again = f"cannot be created again with the changeSet [{call.params['ChangeSetName']}]."
            raise AwsError("ValidationError", f"Stack [{stack['StackName']}] already exists and {again}")
        self._forget_executed_name(call)
        if call.params.get("Tags") and not NEEDS_ONLY_STACK.holds(call.location):
            for resource in (f"stack/{call.params['StackName']}/*", f"changeSet/{call.params['ChangeSetName']}/*"):
                self.cloud.authorize(call, call.location.arn(self.name, resource), "cloudformation:TagResource")
        reply = self.cloud.emulated_reply(call)
        self._stacks_of_change_sets[reply["Id"]] = reply["StackId"]
        with emulator.scope(call.location):
            made = self._state._change_sets[reply["Id"]]
        if made["Status"] == "FAILED" and made["_template"].get("Outputs") != stack.get("_template", {}).get("Outputs"):
            made.update(Status="CREATE_COMPLETE", ExecutionStatus="AVAILABLE", StatusReason="")
        with_nested = call.params.get("IncludeNestedStacks") in (True, "true")
        with emulator.scope(call.location):
            self._plan_nested_stacks(made, included=with_nested)
        failed = {"Status": "FAILED", "ExecutionStatus": "UNAVAILABLE"}
        match self._unplannable.get((call.location, made["StackName"])):
            case "nested" if with_nested:
                self._stacks_of_change_sets[f"{reply['Id']}-1"] = reply["StackId"]
                made.update(failed, StatusReason=f"Nested change set {reply['Id']}-1 was not successfully created")
            case "validation":
                made.update(failed, StatusReason="The following hook(s)/validation failed: [AWS::EarlyValidation]")
        return reply

    def _forget_executed_name(self, call: Call) -> None:
        """Frees the name of an executed change set, which AWS then finds only by its ARN."""
        with emulator.scope(call.location):
            for made in list(self._state._change_sets.values()):
                is_named = made["ChangeSetName"] == call.params["ChangeSetName"]
                if is_named and made["ExecutionStatus"] == "EXECUTE_COMPLETE":
                    made["_name"], made["ChangeSetName"] = made["ChangeSetName"], ""

    def delete_change_set(self, call: Call) -> Response:
        self._forget_executed_name(call)
        with emulator.scope(call.location):
            made = self._state._change_sets.get(call.params["ChangeSetName"]) or {}
        if (status := made.get("ExecutionStatus")) in ("EXECUTE_IN_PROGRESS", "EXECUTE_COMPLETE"):
            raise AwsError("InvalidChangeSetStatus", f"Cannot delete ChangeSet in execution status {status}")
        return self.cloud.pass_on(call)

    def describe_events(self, call: Call) -> Response | Json:
        if self._unplannable.get((call.location, call.params.get("StackName", ""))) != "validation":
            return self.cloud.pass_on(call)
        arn = call.params["ChangeSetName"]
        self.cloud.authorize(call, self._stacks_of_change_sets[arn] if NEEDS_ONLY_STACK.holds(call.location) else arn)
        return {"OperationEvents": [{"ValidationPath": "/Resources", "ValidationStatusReason": "failed by a test"}]}

    def _plan_nested_stacks(self, parent: Json, *, included: bool = True) -> None:
        """Gives each nested stack that is modified a change set of its own, which ministack does not."""
        engine, helpers, stacks = (emulator.module(f"{_MODULE}.{name}") for name in ("engine", "helpers", "stacks"))
        for change in (entry["ResourceChange"] for entry in parent["Changes"]):
            names = (change.get("PhysicalResourceId"),)
            found = [it for it in self._state._stacks.values() if it["StackName"] in names or it["StackId"] in names]
            if change["ResourceType"] != _STACK or not found:
                continue
            nested = found[0]
            change["PhysicalResourceId"] = nested["StackId"]
            if change["Action"] != "Modify" or not included:
                continue
            url = parent["_template"]["Resources"][change["LogicalResourceId"]]["Properties"]["TemplateURL"]
            body, _ = helpers._resolve_template({"TemplateURL": [url]}) if isinstance(url, str) else (None, None)
            if not body:
                continue
            template, arn = engine._parse_template(body), f"{parent['ChangeSetId']}-{change['LogicalResourceId']}"
            made = self._state._change_sets[arn] = parent | {
                "ChangeSetId": arn,
                "StackId": nested["StackId"],
                "StackName": nested["StackName"],
                "ExecutionStatus": "UNAVAILABLE",
                "Changes": stacks._diff_resources(nested["_template"], template, nested["_resources"]),
                "_template": template,
            }
            self._stacks_of_change_sets[arn] = nested["StackId"]
            self._nested_change_sets[parent["ChangeSetId"], change["LogicalResourceId"]] = arn
            self._plan_nested_stacks(made)

    def _check_role(self, call: Call) -> None:
        role = call.params.get("RoleARN")
        self.cloud.authorize_passing(call, role, "cloudformation")
        if role and not policies.admits(emulator.trust_policy(role), "cloudformation.amazonaws.com", "sts:AssumeRole"):
            raise AwsError("ValidationError", f"Role {role} is invalid or cannot be assumed")

    def _check_template(self, call: Call) -> None:
        if len(call.params.get("TemplateBody", "").encode()) > _LARGEST_BODY:
            raise AwsError("ValidationError", f"templateBody must have length less than or equal to {_LARGEST_BODY}")
        if url := call.params.get("TemplateURL"):
            if not url.startswith("https://"):
                raise AwsError("ValidationError", "TemplateURL must be a supported URL.")
            bucket, _, key = urlparse(url).path[1:].partition("/")
            try:
                self.cloud.client(call.caller, call.location.region)("s3", "HeadObject", Bucket=bucket, Key=key)
            except AwsError as error:
                raise AwsError("ValidationError", f"S3 error: {error.code}") from error

    def describe_change_set(self, call: Call) -> Json:
        self._forget_executed_name(call)
        reply = {name: value for name, value in self.cloud.emulated_reply(call).items() if value != ""}
        with emulator.scope(call.location):
            reply.setdefault("ChangeSetName", self._state._change_sets.get(reply["ChangeSetId"], {}).get("_name"))
        if self.cloud.faults.is_held(f"{reply['StackName']}/change-sets"):
            return reply | {"Status": "CREATE_IN_PROGRESS", "ExecutionStatus": "UNAVAILABLE", "Changes": []}
        start = int(call.params.get("NextToken", 0))
        changes, end = reply.get("Changes", []), start + _CHANGES_PER_PAGE
        for change in (entry["ResourceChange"] for entry in changes):
            if nested := self._nested_change_sets.get((reply["ChangeSetId"], change["LogicalResourceId"])):
                change["ChangeSetId"] = nested
        return reply | {"Changes": changes[start:end]} | ({"NextToken": str(end)} if end < len(changes) else {})


def _conditions(evaluate: Callable[[Json, Json], Json], template: Json, parameters: Json) -> Json:
    """Evaluates a template's conditions. ministack knows neither `AWS::AccountId` nor `Fn::Split` in them."""
    parameters = parameters | {"AWS::AccountId": {"Value": emulator.current_location().account}}

    def split(value: Any) -> Any:
        match value:
            case {"Fn::Split": [separator, {"Ref": name}]} if name in parameters:
                return parameters[name]["Value"].split(separator)
            case dict():
                return {key: split(item) for key, item in value.items()}
            case list():
                return [split(item) for item in value]
        return value

    return evaluate(template | {"Conditions": split(template.get("Conditions", {}))}, parameters)


@cache
def _schema(kind: str) -> Json | None:
    """Returns AWS's schema of a resource type, from those that cfn-lint ships."""
    schemas = files("cfnlint") / "data" / "schemas"
    name = json.loads((schemas / "providers" / "us-east-1.json").read_text()).get(kind)
    return dict(json.loads((schemas / "resources" / f"{name}.json").read_text())) if name else None


def _recreation(emulated: Callable[[str, str], str], kind: str, name: str) -> str:
    """Decides from the type's schema whether a change replaces a resource, as AWS does.

    ministack says that any change may replace a type for which it has no list of properties.
    """
    if kind in emulator.module(f"{_MODULE}.provisioners")._REPLACING_PROPERTIES or not (schema := _schema(kind)):
        return emulated(kind, name)
    path, always = f"/properties/{name}", schema.get("createOnlyProperties", [])
    if path in always:
        return "Always"
    perhaps = always + schema.get("conditionalCreateOnlyProperties", [])
    return "Conditionally" if any(f"{it}/".startswith(f"{path}/") for it in perhaps) else "Never"
