"""Gives the cells one asyncio loop, which also runs between them.

In Jupyter the loop is running during every cell, so `asyncio.run` fails there. Here it stands still
during a cell that has no top-level `await`. Such a cell can therefore call `asyncio.run`, and two
functions of asyncio are wrapped so that it can also start tasks as it would in Jupyter.
"""

import sys
from _thread import get_ident

from . import channel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CANCEL_SECONDS = 1
loop: Any = None
loop_thread = 0
cell_task: Any = None
asyncio: Any = None
real_create_task: Any = None


def capture(module: Any) -> None:
    """Patches asyncio when it is imported."""
    global asyncio, real_create_task
    real_create_task = module.tasks.create_task
    module.create_task, module.get_running_loop = create_task, get_running_loop
    asyncio = module
    prepare()


def prepare() -> None:
    """Makes the cells' loop the current one. The code may have closed it, or taken it elsewhere."""
    global loop, loop_thread
    if not asyncio or get_ident() != sys.modules["threading"].main_thread().ident:
        return
    try:
        if loop is None or loop.is_closed() or loop.is_running():
            loop, loop_thread = None, get_ident()
            loop = asyncio.new_event_loop()
    except OSError:
        return  # No fd is free, which must not stop a cell that needs no loop.
    asyncio.set_event_loop(loop)


def is_waiting() -> bool:
    """Returns whether the caller is a cell, or is called by one, and no loop is running."""
    is_here = loop and get_ident() == loop_thread and channel.is_owner()
    return bool(is_here and not loop.is_closed() and not asyncio._get_running_loop())


def create_task(coro: Any, **options: Any) -> Any:
    return (loop.create_task if is_waiting() else real_create_task)(coro, **options)


def get_running_loop() -> Any:
    # A library that asks this must be told the truth, since it may go on to run a loop itself.
    is_cell = sys._getframe(1).f_globals is vars(sys.modules["__main__"])
    return loop if is_cell and is_waiting() else asyncio.events.get_running_loop()


def run(coroutine: Any) -> Any:
    """Runs a cell that has a top-level `await`. An interrupt cancels it."""
    global cell_task
    import asyncio

    if asyncio._get_running_loop():  # This is a cell within a cell, which needs nest_asyncio.
        return asyncio.get_event_loop().run_until_complete(coroutine)
    prepare()
    task = cell_task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        cell_task = None
        if task.cancel():
            loop.run_until_complete(asyncio.wait([task], timeout=CANCEL_SECONDS))


def run_until_message() -> None:
    """Runs the loop until the guest sends something."""
    arrived: list[bool] = []

    def stop() -> None:
        arrived.append(True)
        loop.stop()

    if channel.unread or not loop or loop.is_closed() or loop.is_running():
        return
    try:
        loop.add_reader(channel.FD, stop)
    except OSError:
        return  # The code has closed the socket.
    while not arrived and not loop.is_running():
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt):
            continue  # A task has raised this, and it ends only that task.
        except Exception:
            break  # The code has closed the loop's own fds.
    loop.remove_reader(channel.FD)


def describe_work() -> list[str]:
    """Describes the tasks and the timers that are waiting."""
    if not loop or loop.is_closed():
        return []
    tasks = asyncio.all_tasks(loop) - {cell_task}
    work = sorted(f"the asyncio task '{task.get_name()}'" for task in tasks)
    has_timer = any(not timer.cancelled() for timer in getattr(loop, "_scheduled", ()))
    return work or ["an asyncio timer"] * (has_timer and not cell_task)
