"""A stand-in for an OpenShell gateway, on the stubs of whichever official wheel is on the path.

It serves plaintext on STATE/PROTOCOL/gateway.sock. Files beside that socket steer it:

  version   what Health says
  token     the bearer token that every call but Health needs
  faults    a JSON list of {"method", "code", "after", "message"}; each fails one call, before or
            after its work
  careless  if it has any text, a list ignores its label selector
  taken     if it has any text, a new sandbox gets no labels, as if its name were another user's
  image     the default image, in place of the one that the version comes with
  global    if it has any text, a global policy is in force in every sandbox
  rejected  if it has any text, a new sandbox's supervisor rejects its policy for that reason

It writes each CreateSandboxRequest to `created.json`. The images "missing" and "slow" never start,
those in images.py have their changes, and any other name is the test image.
Every workspace exists but "absent".
"""

import argparse
import contextlib
import fcntl
import functools
import importlib.metadata
import json
import queue
import re
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from containers import Container
from google.protobuf import json_format
from images import MINIMAL, mount_images
from openshell._proto import openshell_pb2 as pb
from openshell._proto import openshell_pb2_grpc, sandbox_pb2

VERSION = importlib.metadata.version("openshell")
IS_OLD = VERSION.startswith("0.0.")
DEFAULT_IMAGE = "ghcr.io/nvidia/openshell-community/sandboxes/base:latest" if IS_OLD else MINIMAL
Code = grpc.StatusCode


def require(context, holds, why, code=Code.INVALID_ARGUMENT):
    if not holds:
        context.abort(code, why)


def refuse_unknown_fields(request, context):
    """A real gateway would skip them in silence, which is the fault to catch."""
    size = request.ByteSize()
    request.DiscardUnknownFields()
    require(context, request.ByteSize() == size, "the request has fields of another protocol")


def guarded(method):
    @functools.wraps(method)
    def call(self, request, context):
        self.admit(method.__name__, context)
        refuse_unknown_fields(request, context)
        answer = method(self, request, context)
        self.inject(method.__name__, context, after=True)
        return answer

    return call


class Sandbox:
    def __init__(self, arguments, root, folder, request, workspace, rejection):
        self.message = pb.Sandbox(spec=request.spec)
        about = self.message.metadata
        about.id, about.workspace = str(uuid.uuid4()), workspace
        about.name = request.name or about.id[:8]
        about.labels.update(request.labels)
        if IS_OLD:
            about.created_at_ms = int(time.time() * 1000)
        else:
            about.created_time.GetCurrentTime()
        self.container = None
        self.rejection = rejection
        # Version 0.0 starts a sandbox whose policy was rejected, and 0.1 keeps it waiting.
        if request.spec.template.image not in ("missing", "slow") and (IS_OLD or not rejection):
            self.container = Container(
                folder / about.id, VERSION[:3], root, arguments.cgroup, request.spec, request.labels
            )
        self.is_deleted = False

    def describe(self):
        now = pb.Sandbox()
        now.CopyFrom(self.message)
        status = now.status
        if self.is_deleted:
            status.phase = pb.SANDBOX_PHASE_DELETING
        elif self.rejection and not IS_OLD:
            status.phase = pb.SANDBOX_PHASE_PROVISIONING
            status.configuration_admission.state = pb.CONFIGURATION_ADMISSION_STATE_REJECTED
            status.configuration_admission.error = self.rejection
        elif not self.container:
            is_slow = now.spec.template.image == "slow"
            status.phase = pb.SANDBOX_PHASE_PROVISIONING if is_slow else pb.SANDBOX_PHASE_ERROR
            status.conditions.add(
                reason="Pulling" if is_slow else "ImagePullFailed", message=now.spec.template.image
            )
        elif self.container.has_ended():
            status.phase = pb.SANDBOX_PHASE_ERROR if IS_OLD else pb.SANDBOX_PHASE_COMPLETED
        else:
            status.phase = (
                pb.SANDBOX_PHASE_READY
                if self.container.has_started()
                else pb.SANDBOX_PHASE_PROVISIONING
            )
        return now


class Gateway(openshell_pb2_grpc.OpenShellServicer):
    def __init__(self, arguments, folder):
        self.arguments, self.folder = arguments, folder
        self.roots = mount_images(folder / "images", arguments.root)
        self.sandboxes = {}
        self.lock = threading.Lock()

    def setting(self, name, otherwise=""):
        with contextlib.suppress(FileNotFoundError):
            return (self.folder / name).read_text()
        return otherwise

    def inject(self, method, context, after=False):
        # A test takes the same lock to change a setting, so this never undoes its change.
        with (self.folder / "settings.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            faults = json.loads(self.setting("faults", "[]"))
            if faults and (faults[0]["method"], faults[0].get("after", False)) == (method, after):
                (self.folder / "faults").write_text(json.dumps(faults[1:]))
                message = faults[0].get("message", "an injected fault, 100% déjà vu")
                context.abort(Code[faults[0]["code"]], message)

    def admit(self, method, context):
        self.inject(method, context)
        if method != "Health" and (token := self.setting("token")):
            given = dict(context.invocation_metadata()).get("authorization")
            require(
                context, given == f"Bearer {token}", "the token is not valid", Code.UNAUTHENTICATED
            )

    @staticmethod
    def workspace(request, context):
        name = (request.workspace or "default") if IS_OLD else request.workspace_scope.workspace
        require(context, name, "workspace_scope is required")
        require(context, name != "absent", f"workspace '{name}' not found", Code.NOT_FOUND)
        return name

    def find(self, request, context, name):
        found = self.sandboxes.get((self.workspace(request, context), name))
        require(context, found, "sandbox not found", Code.NOT_FOUND)
        return found

    def find_by_id(self, context, wanted):
        found = [
            each for each in self.sandboxes.copy().values() if each.message.metadata.id == wanted
        ]
        require(context, found, "sandbox not found", Code.NOT_FOUND)
        return found[0]

    @guarded
    def Health(self, request, context):
        return pb.HealthResponse(
            status=pb.SERVICE_STATUS_HEALTHY, version=self.setting("version", VERSION)
        )

    @guarded
    def CreateSandbox(self, request, context):
        name, spec, workspace = request.name, request.spec, self.workspace(request, context)
        require(
            context, len(name) <= 19 and re.fullmatch("([a-z0-9]+(-[a-z0-9]+)*)?", name), "bad name"
        )
        require(
            context,
            all(re.fullmatch(r"[\w.-]{0,63}", each) for each in request.labels.values()),
            "bad label",
        )
        require(context, spec.policy.ByteSize() <= 256 << 10, "the policy is too large")
        require(
            context,
            not any(key.startswith("OPENSHELL_") for key in spec.environment),
            "reserved variable",
        )
        for rule in spec.policy.network_policies.values():
            for endpoint in rule.endpoints:
                is_known = IS_OLD or endpoint.tls <= sandbox_pb2.NETWORK_TLS_MODE_SKIP
                require(context, is_known, "tls may only be skip")
        for provider in spec.providers:
            require(
                context,
                provider == "github",
                f"provider '{provider}' not found",
                Code.FAILED_PRECONDITION,
            )
        with self.lock:
            require(
                context, (workspace, name) not in self.sandboxes, "it exists", Code.ALREADY_EXISTS
            )
            (self.folder / "created.json").write_text(
                json_format.MessageToJson(request, preserving_proto_field_name=True)
            )
            if self.setting("taken"):
                request.labels.clear()
            spec.template.image = spec.template.image or self.setting("image", DEFAULT_IMAGE)
            root = self.roots.get(spec.template.image, self.arguments.root)
            folder, rejection = self.folder / "sandboxes", self.setting("rejected")
            made = Sandbox(self.arguments, root, folder, request, workspace, rejection)
            self.sandboxes[workspace, made.message.metadata.name] = made
        return pb.SandboxResponse(sandbox=made.describe())

    @guarded
    def GetSandbox(self, request, context):
        return pb.SandboxResponse(sandbox=self.find(request, context, request.name).describe())

    @guarded
    def GetSandboxConfig(self, request, context):
        sandbox = (
            self.find_by_id(context, request.sandbox_id)
            if IS_OLD
            else self.find(request, context, request.name)
        )
        if self.setting("global"):
            return sandbox_pb2.GetSandboxConfigResponse(policy_source="POLICY_SOURCE_GLOBAL")
        return sandbox_pb2.GetSandboxConfigResponse(
            policy=sandbox.message.spec.policy, policy_source="POLICY_SOURCE_SANDBOX"
        )

    @guarded
    def GetSandboxPolicyStatus(self, request, context):
        sandbox = self.find(request, context, request.name if IS_OLD else request.sandbox)
        status = pb.POLICY_STATUS_FAILED if sandbox.rejection else pb.POLICY_STATUS_LOADED
        return pb.GetSandboxPolicyStatusResponse(
            revision={"version": 1, "status": status, "load_error": sandbox.rejection}
        )

    @guarded
    def ListSandboxes(self, request, context):
        wanted = dict(pair.split("=") for pair in request.label_selector.split(",") if pair)
        workspace = self.workspace(request, context)
        every = [
            each.describe()
            for (place, _), each in self.sandboxes.copy().items()
            if place == workspace
        ]
        if not self.setting("careless"):
            every = [each for each in every if wanted.items() <= dict(each.metadata.labels).items()]
        start, size = (
            (request.offset, request.limit)
            if IS_OLD
            else (int(request.page_token or 0), request.page_size)
        )
        end = start + min(size or 100, 1000)
        page = pb.ListSandboxesResponse(sandboxes=every[start:end])
        if not IS_OLD and end < len(every):
            page.next_page_token = str(end)
        return page

    @guarded
    def DeleteSandbox(self, request, context):
        """It answers at once, and the sandbox goes a little later."""
        with self.lock:
            sandbox = self.find(request, context, request.name)
            was_deleted, sandbox.is_deleted = sandbox.is_deleted, True

        def remove():
            if sandbox.container:
                sandbox.container.remove()
            del self.sandboxes[sandbox.message.metadata.workspace, request.name]

        if not was_deleted:
            threading.Thread(target=remove).start()
        return pb.DeleteSandboxResponse(
            **{"deleted": True} if IS_OLD else {"outcome": pb.DELETION_OUTCOME_ACCEPTED}
        )

    def ExecSandbox(self, request, context):
        self.admit("ExecSandbox", context)
        yield from self.execute(request, context, [request.stdin], ends_with_input=False)

    def ExecSandboxInteractive(self, inputs, context):
        self.admit("ExecSandboxInteractive", context)
        first = next(inputs)
        require(context, first.HasField("start"), "the first message must be a start")
        yield from self.execute(
            first.start, context, (each.stdin for each in inputs), ends_with_input=IS_OLD
        )

    def execute(self, request, context, inputs, ends_with_input):
        refuse_unknown_fields(request, context)
        sizes = [len(word.encode()) for word in request.command]
        require(
            context,
            0 < len(sizes) <= 1024 and max(sizes) <= 32 << 10 and sum(sizes) <= 256 << 10,
            "bad command",
        )
        require(
            context,
            not any("\n" in each for each in (request.workdir, *request.environment.values())),
            "newline",
        )
        if IS_OLD:
            sandbox = self.find_by_id(context, request.sandbox_id)
        else:
            sandbox = self.find(request, context, request.sandbox)
        require(
            context,
            sandbox.describe().status.phase == pb.SANDBOX_PHASE_READY,
            "not ready",
            Code.FAILED_PRECONDITION,
        )
        timeout = request.timeout_seconds if IS_OLD else request.execution_timeout.seconds
        for event in relay(
            sandbox.container.execute(request), inputs, ends_with_input, timeout, context
        ):
            yield event
            self.inject("ExecSandboxInteractive", context, after=True)


def relay(process, inputs, ends_with_input, timeout, context):
    """As with a real gateway, neither a timeout nor a lost client kills the command."""
    events = queue.Queue(16)

    def put(event):
        while context.is_active():
            with contextlib.suppress(queue.Full):
                return events.put(event, timeout=0.1)

    def feed():
        with contextlib.suppress(OSError, grpc.RpcError), process.stdin:
            for piece in inputs:
                process.stdin.write(piece)
        if ends_with_input:
            put(None)

    def pass_on(name):
        with getattr(process, name) as pipe:
            while piece := pipe.read(32768):
                put(pb.ExecSandboxEvent(**{name: {"data": piece}}))

    def finish():
        errors = threading.Thread(target=pass_on, args=["stderr"])
        errors.start()
        pass_on("stdout")
        errors.join()
        put(pb.ExecSandboxEvent(exit={"exit_code": process.wait()}))

    for work in (feed, finish):
        threading.Thread(target=work).start()
    deadline = time.monotonic() + (timeout or float("inf"))
    while context.is_active():
        with contextlib.suppress(queue.Empty):
            is_late = time.monotonic() > deadline
            event = (
                pb.ExecSandboxEvent(exit={"exit_code": 124}) if is_late else events.get(timeout=0.1)
            )
            if event is not None:
                yield event
            if event is None or event.HasField("exit"):
                return


def main():
    parser = argparse.ArgumentParser()
    for flag in ("--state", "--root", "--cgroup", "--tls-port"):
        parser.add_argument(flag)
    arguments = parser.parse_args()
    state = Path(arguments.state)
    folder = state / VERSION[:3]
    folder.mkdir()
    server = grpc.server(
        ThreadPoolExecutor(256), options=[("grpc.max_receive_message_length", 1 << 20)]
    )
    openshell_pb2_grpc.add_OpenShellServicer_to_server(Gateway(arguments, folder), server)
    server.add_insecure_port(f"unix:{folder}/gateway.sock")
    if arguments.tls_port:
        key, certificate, authority = (
            (state / name).read_bytes() for name in ("gateway.key", "gateway.pem", "ca.pem")
        )
        credentials = grpc.ssl_server_credentials(
            [(key, certificate)], authority, require_client_auth=True
        )
        server.add_secure_port(f"127.0.0.1:{arguments.tls_port}", credentials)
    server.start()
    (folder / "serving").touch()
    server.wait_for_termination()


main()
