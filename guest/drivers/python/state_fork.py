"""Starts a save in a copy of this process, in such a way that the code notices nothing."""

import _signal  # type: ignore[import-not-found]
import os
import sys

from . import channel, event_loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_PUT_OFF_SAVES = 10
PR_SET_NAME = 15
# src/procfs/process_table.hpp has this name too.
SAVER_NAME = b"sandhost-save"
MAX_PROBED_FDS = 1024
put_off_saves = 0
libc: Any = None
sockets: list[Any] = []


def load_libc() -> Any:
    """Returns the C library, or None if there is no ctypes. It leaves no trace in sys.modules."""
    global libc
    if libc is None:
        before = set(sys.modules)
        try:
            import ctypes

            libc = ctypes.PyDLL(None)
        except Exception:
            libc = False
        for name in set(sys.modules) - before:
            del sys.modules[name]
    return libc or None


def fork() -> int:
    """Forks, and returns -1 if that fails.

    The code's at-fork hooks run only if it has threads, whose locks the hooks make safe to use.
    """
    if len(sys._current_frames()) == 1 and load_libc():
        return int(libc.fork())
    # From 3.12, Python warns of a fork in a process that has threads.
    warnings = sys.modules.get("warnings") or sys.modules["_warnings"]
    filters = getattr(warnings, "filters", [])
    silence = ("ignore", None, DeprecationWarning, None, 0)
    filters.insert(0, silence)
    try:
        return os.fork()
    except (OSError, RuntimeError):
        return -1
    finally:
        filters[:] = [each for each in filters if each is not silence]


def open_fds() -> set[int]:
    try:
        return set(map(int, os.listdir("/proc/self/fd")))
    except OSError:  # Not every sandbox may list /proc.
        return {fd for fd in range(MAX_PROBED_FDS) if os.access(f"/proc/self/fd/{fd}", os.F_OK)}


def let_go_of_files(kept: int) -> None:
    """Stops this copy from sharing any open file with the session, apart from the fd `kept`.

    A pipe or a port must close when the session closes it. An object may read its file as it is
    pickled, so a regular file is opened again, for reading and with a position of its own.
    """
    null = os.open(os.devnull, os.O_RDWR)
    for fd in open_fds() - {kept, null}:
        path = f"/proc/self/fd/{fd}"
        try:
            if not os.path.isfile(path):
                raise OSError
            position = os.lseek(fd, 0, os.SEEK_CUR)
            again = os.open(path, os.O_RDONLY)
            os.lseek(again, position, os.SEEK_SET)
            os.dup2(again, fd)
            os.close(again)
        except OSError:
            os.dup2(null, fd)


def mark_as_saver() -> None:
    """Tells the guest and the kernel to end this copy, and not the session, if memory runs out."""
    if libc:
        libc.prctl(PR_SET_NAME, SAVER_NAME, 0, 0, 0)
    for name, value in ("comm", SAVER_NAME), ("oom_score_adj", b"1000"):
        try:
            with open("/proc/self/" + name, "wb") as file:
                file.write(value)
        except OSError:
            continue


def fork_twice(kept: int) -> bool | None:
    """Forks a grandchild, and reaps the child. Returns whether this is it, or None on failure."""
    child = fork()
    if not child:
        orphan = -1
        try:
            sys.settrace(None)
            sys.setprofile(None)
            let_go_of_files(kept)
            mark_as_saver()
            orphan = fork()
        finally:
            if orphan:
                os._exit(orphan < 0)
        return True
    try:
        return None if child < 0 or os.waitpid(child, 0)[1] else False
    except ChildProcessError:  # One of the code's threads has reaped it.
        return False


def fork_unseen(kept: int) -> bool | None:
    """Calls `fork_twice`, and keeps the code's signal handlers out of it."""
    handler = _signal.getsignal(_signal.SIGCHLD)
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
    is_copy = None
    try:
        if callable(handler):
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        # The signals stay blocked in the copy.
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals() - {_signal.SIGCHLD})
        is_copy = fork_twice(kept)
        return is_copy
    finally:
        if is_copy:
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        else:
            if callable(handler):
                _signal.signal(_signal.SIGCHLD, handler)
                repeat_missed_sigchld()
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


def repeat_missed_sigchld() -> None:
    """Raises SIGCHLD if one of the code's own children has ended while its handler was away."""
    try:
        if os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            os.kill(os.getpid(), _signal.SIGCHLD)
    except ChildProcessError:
        return


def running_work() -> list[str]:
    """Describes what can change the state while no cell starts, apart from a running cell."""
    threading: Any = sys.modules.get("threading")
    known = dict(getattr(threading, "_active", ()))
    others = sys._current_frames().keys() - {sys.modules["_thread"].get_ident()}
    work = sorted(f"the thread '{getattr(known.get(each), 'name', each)}'" for each in others)
    if _signal.getitimer(_signal.ITIMER_REAL)[0]:
        work.append("the alarm timer")
    return work + event_loop.describe_work()


def prepare() -> None:
    """Makes the sockets for the next save."""
    import _socket

    if not sockets:
        sockets.append(_socket.socketpair())


def save_during_cell(notebook: Any, frame: Any) -> None:
    """Takes the waiting `save`, or waits for the next signal if a module is half imported."""
    global put_off_saves
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    put_off_saves = put_off_saves + 1 if frame and put_off_saves < MAX_PUT_OFF_SAVES else 0
    if not put_off_saves:
        save_in_background(notebook, channel.receive()[1])
    for each in sockets.pop() if sockets else ():
        each.close()


def save_in_background(notebook: Any, body: bytes) -> None:
    """Answers `save` with `saving` and a new socket, to which the copy writes the state.

    The caller holds the channel's lock.
    """
    import _socket

    workspace, _, in_place = os.fsdecode(body).partition("\0")
    # A fork ends the other threads, and may reseed `random`.
    work = running_work()
    generator = getattr(sys.modules.get("random"), "_inst", None)
    random_state = generator and generator.getstate()
    near, far = sockets.pop()
    near.settimeout(None)
    is_copy = None if in_place else fork_unseen(near.fileno())
    try:
        if not is_copy:
            announce(far)
        if is_copy:
            notebook.leave_environment()
        if is_copy is not False:
            from . import state_save

            state_save.save(near.fileno(), notebook, workspace, work, random_state, bool(is_copy))
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".encode("utf-8", "replace")
        try:
            near.sendall(b"failed %d\n%s" % (len(reason), reason), _socket.MSG_NOSIGNAL)
        except OSError:
            pass  # The guest has given up the save.
    finally:
        if is_copy:
            os._exit(0)
        near.close()


def announce(far: Any) -> None:
    """Sends `saving` with the socket `far` attached, and closes that."""
    import _socket

    control = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, channel.FD)
    try:
        control.settimeout(None)
        rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, far.fileno().to_bytes(4, sys.byteorder))
        control.sendmsg([b"saving 0\n"], [rights])
    finally:
        control.detach()
        far.close()
