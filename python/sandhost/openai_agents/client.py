"""The SDK's sandbox client, which creates, resumes and deletes sessions."""

import uuid
from collections.abc import Mapping
from typing import Any, Literal

from agents.sandbox.manifest import Manifest
from agents.sandbox.session import SandboxSession, SandboxSessionState
from agents.sandbox.session.dependencies import Dependencies
from agents.sandbox.session.manager import Instrumentation
from agents.sandbox.session.sandbox_client import BaseSandboxClient, BaseSandboxClientOptions
from agents.sandbox.snapshot import SnapshotBase, SnapshotSpec, resolve_snapshot

from .._actions import bad_request
from .._base import Config
from .._schema import PathLike
from ..aio import AsyncHost
from ..rendering.report import MAX_CHARS, check_max_chars
from .sandboxes import Sandboxes
from .session import (
    SandhostSandboxSession,
    SandhostSandboxSessionState,
    refuse_newer_format,
)


class SandhostSandboxClientOptions(BaseSandboxClientOptions):
    """The options of one session. `backend`, `limits` and `labels` are as in a request."""

    type: Literal["sandhost"] = "sandhost"
    exposed_ports: tuple[int, ...] = ()
    backend: str | None = None
    limits: dict[str, float | int | str] | None = None
    labels: dict[str, str] | None = None


def _refuse_what_cannot_be_honoured(manifest: Manifest) -> None:
    unsupported = {
        "users or groups": (
            manifest.users or manifest.groups,
            "code runs as one unprivileged user",
        ),
        "mounts": (manifest.mount_targets(), "use the backend's `mounts` option"),
        "host_path grants": (
            [grant for grant in manifest.extra_path_grants if grant.host_path],
            "use the backend's `mounts` option",
        ),
    }
    for what, (asked, advice) in unsupported.items():
        if asked:
            raise bad_request(f"sandhost cannot honour a manifest's {what}: {advice}")


class SandhostSandboxClient(BaseSandboxClient[SandhostSandboxClientOptions | None]):
    """Gives each of the SDK's sandbox sessions a durable sandhost session.

    `config`, `backend`, `options` and `policy` are as for `sandhost.Host`. `max_output_chars`
    limits the text that one call of a tool gives the model.
    """

    backend_id = "sandhost"
    supports_default_options = True

    def __init__(
        self,
        config: Config = None,
        *,
        backend: str | None = None,
        options: Mapping[str, Any] | None = None,
        policy: PathLike | None = None,
        max_output_chars: int = MAX_CHARS,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
    ) -> None:
        self._max_output_chars = check_max_chars(max_output_chars)
        self._sandboxes = Sandboxes(
            AsyncHost(config, backend=backend, options=options, policy=policy)
        )
        self._instrumentation = instrumentation or Instrumentation()
        self._dependencies = dependencies

    def _session_for(self, state: SandhostSandboxSessionState) -> SandboxSession:
        _refuse_what_cannot_be_honoured(state.manifest)
        inner = SandhostSandboxSession(state, self._sandboxes, self._max_output_chars)
        return self._wrap_session(inner, instrumentation=self._instrumentation)

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: SandhostSandboxClientOptions | None = None,
    ) -> SandboxSession:
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        if manifest.root != Manifest().root:
            raise bad_request(
                f"sandhost cannot put the workspace at {manifest.root}: leave the manifest's root "
                "at its default"
            )
        options = options or SandhostSandboxClientOptions()
        session_id = uuid.uuid4()
        return self._session_for(
            SandhostSandboxSessionState(
                session_id=session_id,
                manifest=manifest,
                snapshot=resolve_snapshot(snapshot, str(session_id)),
                **options.model_dump(exclude={"type"}),
            )
        )

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        """Finds the sandbox, here or in the session store, or else restores the snapshot."""
        if not isinstance(state, SandhostSandboxSessionState):
            raise TypeError(f"this is the state of a {state.type} session, not of a sandhost one")
        state.assert_path_grants_rebound()
        return self._session_for(state)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        if not isinstance(session._inner, SandhostSandboxSession):
            raise TypeError("this session was not made by a SandhostSandboxClient")
        await session._inner.delete()
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        # This check comes first, because the SDK empties an invalid payload and hides the reason.
        refuse_newer_format(payload.get("format_version"))
        return self._deserialize_session_state_payload(payload, SandhostSandboxSessionState)

    async def aclose(self) -> None:
        """Saves every open session, and frees its sandbox. The process's exit does that too."""
        await self._sandboxes.host.close()
