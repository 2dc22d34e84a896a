"""Runs the commands of `!command` and `%pip`, and tidies up after `%%bash`."""

import codecs
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

ROWS_AND_COLUMNS = b"".join(each.to_bytes(2, sys.byteorder) for each in (24, 80, 0, 0))
# After the shell has exited, what it left running gets this many reads to be heard.
LAST_READS = 64


def open_terminal() -> tuple[int, int]:
    """Returns both ends of a terminal that adds no carriage returns, or else of a pipe."""
    import fcntl
    import termios

    try:
        near, far = os.openpty()
    except OSError:
        return os.pipe()
    modes = termios.tcgetattr(far)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(far, termios.TCSANOW, modes)
    fcntl.ioctl(far, termios.TIOCSWINSZ, ROWS_AND_COLUMNS)
    return near, far


def copy_output(fd: int, child: Any) -> None:
    """Copies to sys.stdout, where `%%capture` can take it, until the child has exited."""
    import select

    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    poller = select.poll()
    poller.register(fd)
    reads_left = LAST_READS
    while reads_left:
        reads_left -= child.poll() is not None
        if not poller.poll(50):
            if child.returncode is None:
                continue
            break
        try:
            data = os.read(fd, 1 << 16)
        except OSError:  # This is how a terminal ends.
            break
        if not data:
            break
        print(end=decoder.decode(data), flush=True)
    print(end=decoder.decode(b"", True))


def run(command: str) -> int:
    """Runs a command with a terminal for its output, as ipykernel does. Returns its exit code.

    IPython's own way needs pexpect, takes 100 ms, and hangs if the command reads its input.
    """
    import subprocess

    sys.stdout.flush()
    arguments = ["/bin/bash" if os.path.exists("/bin/bash") else "sh", "-c", command]
    if command.rstrip().endswith("&"):  # The terminal would not outlive this call.
        return subprocess.call(arguments)
    environment = {**os.environ, "PAGER": "cat", "GIT_PAGER": "cat"}
    near, far = open_terminal()
    with open(near, "rb", 0):
        with open(far, "wb", 0):
            child = subprocess.Popen(arguments, stdout=far, stderr=far, env=environment)
        try:
            copy_output(near, child)
            return child.wait()
        finally:
            child.kill()
            child.wait()


def end_script_thread(shell: Any) -> None:
    """Ends the thread that `%%bash` leaves, which a save would report as the code's own."""
    magics: Any = dict.get(shell.magics_manager.registry, "ScriptMagics")
    loop = getattr(magics, "event_loop", None)
    if not loop or any(each.returncode is None for each in getattr(magics, "bg_processes", ())):
        return
    thread = sys.modules["threading"]._active.get(loop._thread_id)
    if thread and not sys.modules["asyncio"].all_tasks(loop):
        magics.event_loop = None
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
        if finalizer := getattr(magics, "_event_loop_finalizer", None):
            finalizer.detach()
