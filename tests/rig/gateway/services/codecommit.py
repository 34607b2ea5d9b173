"""CodeCommit: the API's reads, pull requests, and git over HTTP, on real repositories."""

import base64
import hashlib
import hmac
import itertools
import subprocess
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

from .. import emulator, keys
from ..call import AwsError, Call, Check, Identity, Location
from ..cloud import Cloud, Service
from ..git import Commit, Repository
from ..web import Json, Request, Response

_LARGEST_BLOB = 6 * 1024 * 1024
_PAGE = 100


@dataclass
class Hosted:
    location: Location
    name: str
    git: Repository
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    announced: dict[str, str] = field(default_factory=dict)
    kms_key: str | None = None

    @property
    def arn(self) -> str:
        return self.location.arn("codecommit", self.name)


@dataclass
class Proposed:
    """A pull request. Its references are full names."""

    hosted: Hosted
    title: str
    author: str
    source: str
    destination: str
    status: str = "OPEN"


class CodeCommit(Service):
    name = "codecommit"
    emulated = False

    def __init__(self, cloud: Cloud) -> None:
        super().__init__(cloud)
        self.repositories: dict[tuple[Location, str], Hosted] = {}
        self._pull_requests: dict[str, Proposed] = {}
        self._numbers = itertools.count(1)
        emulator.add_resource_type("AWS::CodeCommit::Repository", self._from_template, self._delete)

    def ensure(self, location: Location, name: str) -> Hosted:
        if (location, name) not in self.repositories:
            self.repositories[location, name] = Hosted(location, name, Repository(self.cloud.folder / "git"))
        return self.repositories[location, name]

    def _from_template(self, location: Location, _name: str, properties: Json) -> tuple[str, Json]:
        hosted = self.ensure(location, properties["RepositoryName"])
        return hosted.name, {"Arn": hosted.arn, "Name": hosted.name, "CloneUrlHttp": self._clone_url(hosted)}

    def _delete(self, location: Location, name: str) -> None:
        self.repositories.pop((location, name), None)

    def _clone_url(self, hosted: Hosted) -> str:
        return f"{self.cloud.url}/v1/repos/{hosted.name}"

    def announce(self, hosted: Hosted) -> None:
        """Emits an event for each reference that has moved since the last time."""
        before, hosted.announced = hosted.announced, hosted.git.refs()
        for ref in sorted(before.keys() | hosted.announced.keys()):
            old, new = before.get(ref), hosted.announced.get(ref)
            if old == new:
                continue
            detail = {
                "event": "referenceUpdated" if old and new else "referenceCreated" if new else "referenceDeleted",
                "repositoryName": hosted.name,
                "repositoryId": hosted.id,
                "referenceType": "tag" if ref.startswith("refs/tags/") else "branch",
                "referenceName": ref.split("/", 2)[2],
                "referenceFullName": ref,
                **({"commitId": new} if new else {}),
                **({"oldCommitId": old} if old else {}),
            }
            kind = "CodeCommit Repository State Change"
            self.cloud.events.emit(hosted.location, "aws.codecommit", kind, [hosted.arn], detail)
            for number, pull in list(self._pull_requests.items()):
                if new and pull.hosted is hosted and (pull.source, pull.status) == (ref, "OPEN"):
                    self._announce_pull_request(number, "pullRequestSourceBranchUpdated")

    def _announce_pull_request(self, number: str, event: str) -> Json:
        """Emits an event, and returns the pull request as the API describes it."""
        hosted = self._pull_requests[number].hosted
        detail = {"event": event, "pullRequestId": number, "repositoryNames": [hosted.name]}
        kind = "CodeCommit Pull Request State Change"
        self.cloud.events.emit(hosted.location, "aws.codecommit", kind, [hosted.arn], detail)
        return self._described(number)

    def _described(self, number: str) -> Json:
        pull = self._pull_requests[number]
        target = {
            "repositoryName": pull.hosted.name,
            "sourceReference": pull.source,
            "destinationReference": pull.destination,
            "sourceCommit": pull.hosted.git.refs().get(pull.source, ""),
        }
        about = {"pullRequestId": number, "title": pull.title, "authorArn": pull.author}
        return {"pullRequest": about | {"pullRequestStatus": pull.status, "pullRequestTargets": [target]}}

    def _find_pull_request(self, call: Call) -> Proposed:
        pull = self._pull_requests.get(call.params["pullRequestId"])
        if pull is None or pull.hosted.location != call.location:
            raise AwsError("PullRequestDoesNotExistException", "The pull request ID could not be found")
        self.cloud.authorize(call, pull.hosted.arn)
        return pull

    def create_pull_request(self, call: Call) -> Json:
        (target,) = call.params["targets"]
        hosted = self.ensure(call.location, target["repositoryName"])
        self.cloud.authorize(call, hosted.arn)
        source, destination = (
            "refs/heads/" + target.get(key, "main").removeprefix("refs/heads/")
            for key in ("sourceReference", "destinationReference")
        )
        number = str(next(self._numbers))
        self._pull_requests[number] = Proposed(hosted, call.params["title"], call.caller.arn, source, destination)
        return self._announce_pull_request(number, "pullRequestCreated")

    def update_pull_request_status(self, call: Call) -> Json:
        pull = self._find_pull_request(call)
        if pull.status == "CLOSED":
            raise AwsError("InvalidPullRequestStatusUpdateException", "A closed pull request cannot be changed")
        pull.status = call.params["pullRequestStatus"]
        return self._announce_pull_request(call.params["pullRequestId"], "pullRequestStatusChanged")

    def get_pull_request(self, call: Call) -> Json:
        self._find_pull_request(call)
        return self._described(call.params["pullRequestId"])

    def list_pull_requests(self, call: Call) -> Json:
        hosted, status = self._open(call), call.params.get("pullRequestStatus")
        pulls = list(self._pull_requests.items())
        numbers = [number for number, pull in pulls if pull.hosted is hosted and status in (None, pull.status)]
        start = int(call.params.get("nextToken", 0))
        end = start + _PAGE
        return {"pullRequestIds": numbers[start:end]} | ({"nextToken": str(end)} if end < len(numbers) else {})

    def _open(self, call: Call) -> Hosted:
        name = call.params.get("repositoryName")
        if not name:
            raise AwsError("RepositoryNameRequiredException", "A repository name is required")
        self.cloud.authorize(call, call.location.arn("codecommit", name))
        if (call.location, name) not in self.repositories:
            raise AwsError("RepositoryDoesNotExistException", f"{name} does not exist")
        hosted = self.repositories[call.location, name]
        try:
            keys.authorize_use(self.cloud, call, hosted.kms_key, "kms:Decrypt", {"aws:codecommit:id": hosted.id})
        except AwsError as error:
            raise AwsError("EncryptionKeyAccessDeniedException", error.message) from error
        return hosted

    def create_repository(self, call: Call) -> Json:
        name = call.params["repositoryName"]
        self.cloud.authorize(call, call.location.arn("codecommit", name))
        if (call.location, name) in self.repositories:
            raise AwsError("RepositoryNameExistsException", f"Repository named {name} already exists")
        hosted = self.ensure(call.location, name)
        hosted.kms_key = call.params.get("kmsKeyId")
        return self._metadata(hosted)

    def delete_repository(self, call: Call) -> Json:
        hosted = self._open(call)
        self._delete(call.location, hosted.name)
        return {"repositoryId": hosted.id}

    def get_repository(self, call: Call) -> Json:
        return self._metadata(self._open(call))

    def _metadata(self, hosted: Hosted) -> Json:
        metadata = {
            "accountId": hosted.location.account,
            "repositoryId": hosted.id,
            "repositoryName": hosted.name,
            "cloneUrlHttp": self._clone_url(hosted),
            "Arn": hosted.arn,
        }
        return {"repositoryMetadata": metadata | ({"defaultBranch": "main"} if hosted.announced else {})}

    def get_branch(self, call: Call) -> Json:
        branch = call.params.get("branchName")
        head = self._open(call).git.refs().get(f"refs/heads/{branch}")
        if head is None:
            raise AwsError("BranchDoesNotExistException", f"refs/heads/{branch} does not exist")
        return {"branch": {"branchName": branch, "commitId": head}}

    def get_commit(self, call: Call) -> Json:
        hosted, wanted = self._open(call), call.params["commitId"]
        if len(wanted) != 40:
            raise AwsError("InvalidCommitIdException", "A commit ID must be a full SHA-1")
        commit = hosted.git.read_commit(wanted)
        if commit is None:
            raise AwsError("CommitIdDoesNotExistException", f"Could not find commit {wanted}")
        person = {"name": commit.name, "email": commit.email, "date": f"{commit.time} +0000"}
        described = {"commitId": commit.id, "treeId": commit.tree, "parents": commit.parents, "message": commit.message}
        return {"commit": described | {"author": person, "committer": person}}

    def get_differences(self, call: Call) -> Json:
        hosted = self._open(call)
        after = _specified(hosted, call.params["afterCommitSpecifier"]).id
        before = call.params.get("beforeCommitSpecifier")
        base = _specified(hosted, before).id if before else hosted.git.git("mktree").decode().strip()
        fields = hosted.git.git("diff-tree", "-rz", "--no-renames", base, after).decode().split("\0")
        differences = [_difference(*pair) for pair in zip(fields[:-1:2], fields[1::2], strict=True)]
        start = int(call.params.get("NextToken", 0))
        end = start + min(call.params.get("MaxResults", _PAGE), _PAGE)
        return {"differences": differences[start:end]} | ({"NextToken": str(end)} if end < len(differences) else {})

    def get_blob(self, call: Call) -> Json:
        return {"content": _blob(self._open(call), call.params["blobId"], "BlobIdDoesNotExistException")}

    def get_file(self, call: Call) -> Json:
        hosted, path = self._open(call), call.params["filePath"].lstrip("/")
        commit = _specified(hosted, call.params.get("commitSpecifier", "HEAD")).id
        content = _blob(hosted, f"{commit}:{path}", "FileDoesNotExistException")
        mode, _, blob = hosted.git.git("ls-tree", commit, "--", path).decode().split()[:3]
        return {
            "commitId": commit,
            "blobId": blob,
            "filePath": path,
            "fileMode": {"100755": "EXECUTABLE", "120000": "SYMLINK"}.get(mode, "NORMAL"),
            "fileSize": len(content),
            "fileContent": content,
        }

    def serve_git(self, request: Request) -> Response:
        name = request.path.split("/")[3]
        program = (request.query.get("service") or request.path.rpartition("/")[2]).removeprefix("git-")
        if program not in ("upload-pack", "receive-pack"):
            return Response(404)
        if "authorization" not in request.headers:
            return Response(401, {"www-authenticate": 'Basic realm=""'})
        regions = {location.region for location, _ in list(self.repositories)} | {Location().region}
        signer = _git_signer(request, name, regions)
        if signer is None:
            return Response(403, body=b"<InvalidSignatureException/>")
        caller, location = signer
        action = "codecommit:GitPull" if program == "upload-pack" else "codecommit:GitPush"
        arn = location.arn("codecommit", name)
        check = Check(action, arn, {}, emulator.allows(caller, location.region, action, arn, {}))
        self.cloud.journal.record_check(caller, location.region, check)
        if not check.allowed:
            return Response(403, body=b"<AccessDeniedException/>")
        if (hosted := self.repositories.get((location, name))) is None:
            return Response(404, body=b"<RepositoryDoesNotExistException/>")
        response = hosted.git.serve(request, program)
        if program == "receive-pack":
            self.announce(hosted)
        return response


def _specified(hosted: Hosted, specifier: str) -> Commit:
    commit = hosted.git.read_commit(specifier)
    if commit is None:
        raise AwsError("CommitDoesNotExistException", f"Could not find commit {specifier}")
    return commit


def _blob(hosted: Hosted, name: str, missing: str) -> bytes:
    try:
        content = hosted.git.git("cat-file", "blob", "--end-of-options", name)
    except subprocess.CalledProcessError:
        raise AwsError(missing, f"Could not find {name}") from None
    if len(content) > _LARGEST_BLOB:
        raise AwsError("FileTooLargeException", "The maximum file size for the API is 6 MB")
    return content


def _difference(summary: str, path: str) -> Json:
    old_mode, new_mode, old, new, change = summary.lstrip(":").split()
    difference: Json = {"changeType": change if change in "AD" else "M"}
    if change != "A":
        difference["beforeBlob"] = {"blobId": old, "path": path, "mode": old_mode}
    if change != "D":
        difference["afterBlob"] = {"blobId": new, "path": path, "mode": new_mode}
    return difference


def _git_signer(request: Request, name: str, regions: set[str]) -> tuple[Identity, Location] | None:
    """Returns who signed the git password, and for which region. One host serves every region on the rig."""
    user, _, password = base64.b64decode(request.headers["authorization"].split()[-1]).decode().partition(":")
    key, _, token = user.partition("%")
    stamp, _, signature = password.partition("Z")
    try:
        caller = emulator.identity(key)
        age = datetime.now(UTC) - datetime.strptime(stamp, "%Y%m%dT%H%M%S").replace(tzinfo=UTC)
    except (AwsError, ValueError):
        return None
    if (token or None) != caller.token or abs(age.total_seconds()) > 900:
        return None
    # AWS's hosts have no port, so clients differ on whether to sign one.
    for host in (request.headers["host"], request.headers["host"].partition(":")[0]):
        for region in regions:
            if signature == _git_signature(caller.secret, stamp, region, host, name):
                return caller, Location(caller.account, region)
    return None


def _git_signature(secret: str, stamp: str, region: str, host: str, name: str) -> str:
    canonical = f"GIT\n/v1/repos/{name}\n\nhost:{host}\n\nhost\n"
    scope = [stamp[:8], region, "codecommit", "aws4_request"]
    text = "\n".join(["AWS4-HMAC-SHA256", stamp, "/".join(scope), hashlib.sha256(canonical.encode()).hexdigest()])
    key = f"AWS4{secret}".encode()
    for part in [*scope, text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()
