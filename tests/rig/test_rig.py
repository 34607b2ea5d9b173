"""The rig refuses what AWS refuses. If it stopped doing so, towpath's tests would pass for the wrong reason."""

import json
import os
import subprocess
import tempfile
import time
import unittest
import urllib.request
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

import botocore.session
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError, ConnectionClosedError

from gateway import models, validate

URL = os.environ["TOWPATH_RIG"]
SESSION = botocore.session.Session()


def control(verb: str, /, **arguments: object) -> Any:
    with urllib.request.urlopen(f"{URL}/_rig/{verb}", json.dumps(arguments).encode()) as reply:
        return json.load(reply)


def client(service: str, role: str | None = None) -> Any:
    keys = {name.lower(): value for name, value in control("credentials", role=role).items()} if role else {}
    return SESSION.create_client(service, endpoint_url=URL, config=Config(retries={"total_max_attempts": 1}), **keys)


def eventually(probe: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 120
    while not (found := probe()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return found


class RigTest(unittest.TestCase):
    def setUp(self) -> None:
        self.name = f"rig-{uuid.uuid4().hex[:12]}"

    def refused(self, pattern: str) -> AbstractContextManager[object]:
        return self.assertRaisesRegex(ClientError, pattern)

    def role(self, *actions: str, service: str = "codebuild") -> str:
        trust = {"Effect": "Allow", "Principal": {"Service": f"{service}.amazonaws.com"}, "Action": "sts:AssumeRole"}
        grant = {"Effect": "Allow", "Action": actions, "Resource": "*"}
        iam, name = client("iam"), f"rig-{uuid.uuid4().hex[:12]}"
        made = iam.create_role(RoleName=name, AssumeRolePolicyDocument=json.dumps({"Statement": [trust]}))
        iam.put_role_policy(RoleName=name, PolicyName="all", PolicyDocument=json.dumps({"Statement": [grant]}))
        return str(made["Role"]["Arn"])

    def project(self, role: str, kind: str = "NO_SOURCE") -> Any:
        builds = client("codebuild")
        builds.create_project(
            name=self.name,
            serviceRole=role,
            source={"type": kind, "buildspec": "version: 0.2\nphases: {build: {commands: [echo hello]}}"},
            artifacts={"type": "NO_ARTIFACTS" if kind == "NO_SOURCE" else kind},
            environment={"type": "LINUX_CONTAINER", "image": "image", "computeType": "BUILD_GENERAL1_SMALL"},
        )
        return builds

    def ended_build(self) -> Any:
        return eventually(lambda: [b for b in control("codebuild/builds", project=self.name) if b["buildComplete"]])[0]

    def test_validation_finds_enums_patterns_bounds_and_strangers(self) -> None:
        shape = models.operation("codebuild", "StartBuild").input_shape
        bad = {"sourceTypeOverride": "FTP", "timeoutInMinutesOverride": 9999, "colour": "red"}
        self.assertEqual(len(list(validate.problems(shape, bad))), 4)
        shape = models.operation("sts", "AssumeRole").input_shape
        bad = {"RoleArn": "arn:aws:iam::000000000000:role/any", "RoleSessionName": "shop/42"}
        self.assertEqual(len(list(validate.problems(shape, bad))), 1)

    def test_a_build_runs_logs_and_starts_once_for_a_token(self) -> None:
        builds = self.project(self.role("logs:*"))
        ids = {builds.start_build(projectName=self.name, idempotencyToken=self.name)["build"]["id"] for _ in range(2)}
        with self.refused("mismatch"):
            builds.start_build(projectName=self.name, idempotencyToken=self.name, imageOverride="other")
        build = self.ended_build()
        self.assertEqual((ids, build["buildStatus"]), ({build["id"]}, "SUCCEEDED"))
        where = {"logGroupName": build["logs"]["groupName"], "logStreamName": build["logs"]["streamName"]}
        self.assertIn("hello\n", [event["message"] for event in client("logs").get_log_events(**where)["events"]])

    def test_a_build_has_only_the_rights_of_its_role(self) -> None:
        self.project(self.role("s3:GetObject")).start_build(projectName=self.name)
        build = self.ended_build()
        self.assertEqual(build["buildStatus"], "FAILED")
        self.assertIn("logs:CreateLogGroup", json.dumps(build["phases"]))

    def test_a_project_made_for_codepipeline_needs_overrides(self) -> None:
        with self.refused("ArtifactsOverride must be set"):
            self.project(self.role("logs:*"), "CODEPIPELINE").start_build(projectName=self.name)

    def test_fakes_and_the_emulator_both_enforce_roles_and_record_the_question(self) -> None:
        role = self.role("sqs:ListQueues")
        with self.refused("AccessDenied"):
            client("codebuild", role).start_build(projectName=self.name)
        with self.refused("AccessDenied"):
            client("s3", role).create_bucket(Bucket=self.name)
        checks = [check for call in control("calls", mentions=self.name) for check in call["checks"]]
        self.assertEqual([c["action"] for c in checks if not c["allowed"]], ["codebuild:StartBuild", "s3:CreateBucket"])

    def test_a_lost_reply_leaves_the_group_busy_with_ones_own_deployment(self) -> None:
        deploy, group = client("codedeploy"), {"applicationName": self.name, "deploymentGroupName": "web"}
        deploy.create_application(applicationName=self.name)
        deploy.create_deployment_group(**group, serviceRoleArn=self.role("ec2:*", service="codedeploy"))
        control("hold", name=self.name)
        control("fault", service="codedeploy", kind="lost-reply", mentions=self.name)
        revision = {"revisionType": "S3", "s3Location": {"bucket": "b", "key": "k", "bundleType": "zip"}}
        with self.assertRaises(ConnectionClosedError):
            deploy.create_deployment(**group, revision=revision)
        with self.refused("DeploymentLimitExceededException"):
            deploy.create_deployment(**group, revision=revision)
        (own,) = deploy.list_deployments(**group)["deployments"]
        deploy.stop_deployment(deploymentId=own)
        eventually(lambda: deploy.get_deployment(deploymentId=own)["deploymentInfo"]["status"] == "Stopped")

    def test_only_git_with_a_true_signature_gives_a_large_file(self) -> None:
        control("commit", repository=self.name, files={"big": {"random_bytes": 7_000_000}})
        with self.refused("FileTooLargeException"):
            client("codecommit").get_file(repositoryName=self.name, filePath="big")
        host, path, stamp = URL.removeprefix("http://"), f"/v1/repos/{self.name}", datetime.now(UTC)
        request = AWSRequest("GIT", URL + path)
        request.context["timestamp"] = stamp.strftime("%Y%m%dT%H%M%S")

        def clones(secret: str) -> bool:
            signer: Any = SigV4Auth(Credentials("000000000000", secret), "codecommit", "us-east-1")
            text = signer.string_to_sign(request, f"GIT\n{path}\n\nhost:{host}\n\nhost\n")
            password = quote(f"{request.context['timestamp']}Z{signer.signature(text, request)}")
            with tempfile.TemporaryDirectory() as folder:
                command = ["git", "clone", f"http://000000000000:{password}@{host}{path}", folder]
                return subprocess.run(command, capture_output=True).returncode == 0

        self.assertEqual([clones("test"), clones("wrong")], [True, False])

    def test_an_address_gets_mail_only_once_it_has_confirmed(self) -> None:
        sns, address = client("sns"), f"{self.name}@example.com"
        topic = sns.create_topic(Name=self.name)["TopicArn"]
        sns.subscribe(TopicArn=topic, Protocol="email", Endpoint=address)
        (listed,) = sns.list_subscriptions_by_topic(TopicArn=topic)["Subscriptions"]
        self.assertEqual(listed["SubscriptionArn"], "PendingConfirmation")
        sns.publish(TopicArn=topic, Message="unheard")
        control("confirm", address=address)
        sns.publish(TopicArn=topic, Message="heard")
        self.assertEqual([mail["message"] for mail in control("mail", address=address)], ["heard"])
        with self.refused("Subject"):
            sns.publish(TopicArn=topic, Message="m", Subject="two\nlines")

    def test_the_meter_counts_capacity_units_by_dynamodbs_rules(self) -> None:
        client("dynamodb").create_table(
            TableName=self.name,
            AttributeDefinitions=[{"AttributeName": "pk", "AttributeType": "S"}],
            KeySchema=[{"AttributeName": "pk", "KeyType": "HASH"}],
            BillingMode="PAY_PER_REQUEST",
        )
        table, named = client("dynamodb", self.role("dynamodb:*")), {"TableName": self.name}
        large, small = {"pk": {"S": "large"}}, {"pk": {"S": "small"}}

        def used(unit: str, reply: object) -> object:
            return reply and control("usage")[unit]

        control("usage")
        self.assertEqual(used("write_units", table.put_item(**named, Item=large | {"body": {"S": "x" * 5000}})), 5)
        self.assertEqual(
            used("read_units", table.batch_get_item(RequestItems={self.name: {"Keys": [large, small]}})), 3
        )
        both = [{"Delete": named | {"Key": large}}, {"Put": named | {"Item": small}}]
        self.assertEqual(used("write_units", table.transact_write_items(TransactItems=both)), 12)
        self.assertEqual(used("read_units", table.get_item(**named, Key=large)), 1)

    def test_a_delay_is_fifteen_minutes_at_most(self) -> None:
        queue = client("sqs").create_queue(QueueName=self.name)["QueueUrl"]
        with self.refused("DelaySeconds"):
            client("sqs").send_message(QueueUrl=queue, MessageBody="m", DelaySeconds=901)

    def subscribe_to_events(self, pattern: object) -> Callable[[], list[Any]]:
        sqs, events, arn = client("sqs"), client("events"), f"arn:aws:sqs:us-east-1:000000000000:{self.name}"
        grant = {"Effect": "Allow", "Principal": {"Service": "events.amazonaws.com"}, "Action": "sqs:SendMessage"}
        policy = json.dumps({"Statement": [grant | {"Resource": arn}]})
        queue = sqs.create_queue(QueueName=self.name, Attributes={"Policy": policy})["QueueUrl"]
        events.put_rule(Name=self.name, EventPattern=json.dumps(pattern))
        events.put_targets(Rule=self.name, Targets=[{"Id": "queue", "Arn": arn}])
        details: list[Any] = []

        def received() -> list[Any]:
            messages = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10).get("Messages", [])
            details.extend(json.loads(message["Body"])["detail"] for message in messages)
            return details

        return received

    def test_events_are_dropped_doubled_and_reversed(self) -> None:
        received = self.subscribe_to_events({"source": [self.name]})
        for mode, states in [("dropped", ["lost"]), ("doubled", ["twice"]), ("reversed", ["START", "SUCCESS"])]:
            control("events", mentions=self.name, mode=mode)
            for state in states:
                control("emit", source=self.name, kind="Test", detail={"state": state, "about": self.name})
        eventually(lambda: len(received()) == 4)
        self.assertEqual([detail["state"] for detail in received()], ["twice", "twice", "SUCCESS", "START"])

    def test_an_s3_event_names_the_version(self) -> None:
        received, s3 = self.subscribe_to_events({"detail": {"bucket": {"name": [self.name]}}}), client("s3")
        s3.create_bucket(Bucket=self.name)
        s3.put_bucket_versioning(Bucket=self.name, VersioningConfiguration={"Status": "Enabled"})
        enabled: dict[str, object] = {"EventBridgeConfiguration": {}}
        s3.put_bucket_notification_configuration(Bucket=self.name, NotificationConfiguration=enabled)
        version = s3.put_object(Bucket=self.name, Key="a b.zip", Body=b"zip")["VersionId"]
        self.assertEqual(eventually(received)[0]["object"]["version-id"], version)
