"""The exceptions for work that could not be done. Code that runs and fails is a Result instead."""

import errno

from ._generated import ERRORS, ErrorCode, Failure
from .results import Result


class SandhostError(Exception):
    """The base of sandhost's exceptions.

    `name` is the error's name, such as "QueueFull", and equals its ErrorCode. `result` is the
    Result that reported the error, if there was one.
    """

    def __init__(self, message: str, name: str = "", result: Result | None = None) -> None:
        super().__init__(message)
        self.name = name
        self.result = result


class ConfigError(SandhostError, ValueError):
    """The config or the options are wrong."""


class RequestError(SandhostError, ValueError):
    """An argument is wrong, or the host is closed."""


class PathError(RequestError):
    """A relative path leads outside the working folder, or a path leads into /proc or /dev."""


class AccessError(SandhostError):
    """The host does not know this client, or does not allow it that backend or that call."""


class SessionError(SandhostError):
    """The session is unknown, closed, expired or lost."""


class StoreError(SandhostError):
    """A session could not be saved, its save is damaged, or the session store cannot be used."""


class CapacityError(SandhostError):
    """The queue is full, too many sessions are open, or another host is using this one.

    The call may work later.
    """


class UnavailableError(SandhostError):
    """No backend could start a sandbox, or one stopped answering."""


def _class_named(name: str) -> type[SandhostError]:
    found: type[SandhostError] = globals()[name]
    return found


def make_error(code: ErrorCode, message: str) -> SandhostError:
    """Returns the exception that the table of errors gives for a code that has no errno."""
    return _class_named(ERRORS[code].exception)(message, code.value)


def failed_result(code: ErrorCode, message: str) -> Result:
    """Returns a result that reports one of sandhost's own errors, with its usual status."""
    return Result(ERRORS[code].status, error=Failure(code.value, message, code=code))


def error_code_of(result: Result) -> ErrorCode | None:
    """Returns the result's error if it is sandhost's own, and not one of the sandboxed code's."""
    return result.error.code if result.error else None


def has_ended(result: Result) -> bool:
    """Returns whether the action failed because its session, or the host, had ended."""
    return error_code_of(result) in (
        ErrorCode.SESSION_CLOSED,
        ErrorCode.SESSION_EXPIRED,
        ErrorCode.SESSION_LOST,
        ErrorCode.UNKNOWN_SESSION,
        ErrorCode.HOST_CLOSED,
    )


def _exception_for(result: Result) -> Exception:
    error = result.error or Failure("", "it failed")
    # An error that is not in the table, or is not in its usual setting, goes by the status.
    exception = RequestError if result.status == "rejected" else UnavailableError
    if code := error_code_of(result):
        row = ERRORS[code]
        is_usual = row.status == result.status
        if number := getattr(errno, row.exception, None):
            if is_usual:
                return OSError(number, error.message)
        elif is_usual or _class_named(row.exception) not in (RequestError, UnavailableError):
            return _class_named(row.exception)(error.message, error.name, result)
    return exception(error.message, error.name, result)


def require_started(result: Result) -> Result:
    """Returns the result, or raises its error if the code was never started."""
    # A replica's session that was gone before this call is `lost`, though nothing was attempted.
    was_gone = result.attempts == 0 and error_code_of(result) is ErrorCode.SESSION_LOST
    if was_gone or result.status in ("rejected", "unavailable"):
        raise _exception_for(result)
    return result


def require_ok(result: Result) -> Result:
    """Returns the result, or raises its error. A file operation raises the OSError of `open`."""
    if not result.ok:
        raise _exception_for(result)
    return result
