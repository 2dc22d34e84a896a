"""Sends an action to a replica that will take it, and turns gRPC's errors into results."""

from collections.abc import Callable
from typing import Any

import grpc

from .._decoding import ERROR_CODES
from .._generated import ERRORS, ErrorCode, Failure, SessionInfo
from ..errors import ConfigError, error_code_of, failed_result
from ..results import Result, Status
from .replicas import Channel, Replicas, Target, address_in

# A Call sends a request on one channel, and waits for its result.
Call = Callable[[Channel], Result]

# The header, and the trailer of a refusal, that holds a call's id.
ID_HEADER = "sandhost-id"
# The smallest value that the config allows for server.max_message.
_MIN_MESSAGE_LIMIT = 1 << 20
# After these errors, a replica is tried last for a while.
_REPLICA_IS_DOWN = (ErrorCode.UNREACHABLE, ErrorCode.DRAINING, ErrorCode.SESSION_LOST)


class CannotRepeatError(Exception):
    """A call cannot be made again, because an earlier attempt has used up some of its input."""


def _was_never_sent(error: Any) -> bool:
    """Returns whether gRPC failed to connect, so that nothing can have run.

    gRPC gives UNAVAILABLE for a broken connection too, and only its own text tells the two apart.
    If it rewords that text, the call counts as lost and is not repeated, which is the safe side.
    """
    signs = ("failed to connect to all addresses", "errors resolving", "DNS resolution failed")
    return error.code() == grpc.StatusCode.UNAVAILABLE and (error.details() or "").startswith(signs)


def _to_result(error: Any, address: str, session: str, is_durable: bool, request: Any) -> Result:
    trailers = dict(error.trailing_metadata() or ())
    details = error.details() or ""
    if name := trailers.get("sandhost-error"):
        code = ERROR_CODES.get(name)
        is_lost = code is ErrorCode.SESSION_LOST and address_in(session)
        status: Status = "lost" if is_lost else trailers["sandhost-status"]
        return Result(status, id=trailers.get(ID_HEADER), error=Failure(name, details, code=code))
    # gRPC itself refuses a message that is too large, so that refusal has no trailers.
    is_exhausted = error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    if is_exhausted and request.ByteSize() > _MIN_MESSAGE_LIMIT:
        advice = "write large files into a session, or raise server.max_message"
        result = failed_result(ErrorCode.TOO_LARGE, f"{details}; {advice}")
        result.status = "rejected"
    elif error.code() == grpc.StatusCode.UNIMPLEMENTED:
        result = failed_result(ErrorCode.UNREACHABLE, f"{address} is not a sandhost server")
    elif not _was_never_sent(error):
        why = f"the server at {address} was lost: {details}"
        result = failed_result(ErrorCode.SANDBOX_LOST, why)
        result.state_lost, result.durable = bool(session) and not is_durable, is_durable
    elif address_in(session):
        why = f"the session was lost with its replica at {address} ({details}); open a new one"
        result = failed_result(ErrorCode.SESSION_LOST, why)
        result.status = "lost"
    else:
        advice = "check the address and TLS, and that it is serving"
        why = f"cannot reach {address} ({details}); {advice}"
        result = failed_result(ErrorCode.UNREACHABLE, why)
    return result


def _may_try_another(code: ErrorCode | None, key: str) -> bool:
    # A full queue is brief, and a request with a key must stay on the replica that would know it.
    if code is ErrorCode.QUEUE_FULL and key:
        return False
    return code is not None and ERRORS[code].retry == "other_server"


def _attempt(
    replicas: Replicas, target: Target, request: Any, call: Call, channel: Channel
) -> tuple[Result, ErrorCode | None]:
    """Makes `call` on one replica. Returns its result, and the error if nothing was attempted."""
    try:
        result = call(channel)
    except grpc.RpcError as error:
        is_durable = replicas.is_durable(target.session)
        result = _to_result(error, channel.address, target.session, is_durable, request)
    except ValueError as error:  # Another thread has closed the channel.
        result = failed_result(ErrorCode.HOST_CLOSED, f"the host is closed: {error}")
    code = error_code_of(result) if result.attempts == 0 else None
    if code in _REPLICA_IS_DOWN:
        replicas.back_off(channel)
    return result, code


def _no_address() -> Result:
    return failed_result(ErrorCode.UNREACHABLE, "the server has no address")


def send(replicas: Replicas, target: Target, request: Any, call: Call) -> Result:
    """Makes `call`, which sends `request`, on one replica after another until one takes it.

    The next replica is tried only if nothing can have run.
    """
    result = None
    try:
        for channel in replicas.candidates(target):
            answer, code = _attempt(replicas, target, request, call, channel)
            # What a replica said tells the caller more than that another could not be reached.
            if result is None or code is not ErrorCode.UNREACHABLE:
                result = answer
            if _may_try_another(code, target.key):
                continue
            if answer.status not in ("rejected", "unavailable"):
                replicas.note_taken(target, channel, answer)
            break
    except CannotRepeatError:
        pass
    except ConfigError as error:
        return failed_result(ErrorCode.MISCONFIGURED, str(error))
    return result or _no_address()


def list_everywhere(replicas: Replicas, target: Target, request: Any, call: Call) -> Result:
    """Does as `send` does for a listing, but asks every replica that is up and merges the answers.

    Only its own replica knows of a session that is not durable.
    """
    result = None
    found: dict[tuple[str | None, str], SessionInfo] = {}
    for channel in replicas.candidates(target):
        answer, code = _attempt(replicas, target, request, call, channel)
        if answer.ok:
            result = answer
            found |= {(each.client, each.name): each for each in answer.sessions}
        elif code in _REPLICA_IS_DOWN:
            result = result or answer
        else:
            return answer
    if result is None:
        return _no_address()
    result.sessions = sorted(found.values(), key=lambda each: (each.client or "", each.name))
    return result
