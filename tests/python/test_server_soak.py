"""Many clients at once, with cancels, disconnects and killed sandboxes."""

import collections
import contextlib
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from conftest import eventually
from serving import BUILD, bearer, generated, serving

pb = generated().pb
# Every start of the code prints a random mark, so a second run cannot pass for the first.
CODE = "import os, time; print({id!r}, os.urandom(8).hex()); time.sleep({pause}); exit({exit})"
SEED = 8


class Agent:
    def __init__(self, served, name):
        self.served, self.name, self.headers = served, name, bearer(name)
        self.random = random.Random(f"{SEED} {name}")
        self.outcomes = collections.Counter()
        self.count = 0
        self.dial()
        opened = self.stub.OpenSession(pb.OpenSessionRequest(), metadata=self.headers)
        self.session, self.cells = opened.session, 0

    def dial(self):
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
        self.channel = grpc.insecure_channel(self.served.address, options)
        self.stub = generated().Stub(self.channel)

    def run(self, request):
        return self.stub.Run(request, metadata=self.headers, timeout=300)

    def request(self, pause=0, exit=0):
        return pb.RunRequest(id=self.id, code=CODE.format(id=self.id, pause=pause, exit=exit))

    def check(self, request, result, *statuses):
        assert result.id == request.id
        assert result.status in statuses, result
        assert result.attempts <= 1
        if result.status in (pb.STATUS_OK, pb.STATUS_ERROR) or result.stdout.count(b" "):
            assert result.stdout.split()[:-1] == [request.id.encode()]
        if result.attempts and self.random.random() < 0.25:
            assert self.run(request) == result

    def plain(self):
        status = self.random.choice([0, 0, 3])
        result = self.run(request := self.request(exit=status))
        self.check(request, result, pb.STATUS_ERROR if status else pb.STATUS_OK)
        assert result.exit_code == status

    def streamed(self):
        *output, last = self.stub.RunStream(request := self.request(), metadata=self.headers)
        self.check(request, last.result, pb.STATUS_OK)
        assert b"".join(event.stdout for event in output) == last.result.stdout

    def twice_at_once(self):
        request = self.request()
        twin = self.stub.Run.future(request, metadata=self.headers)
        assert self.run(request) == twin.result()
        self.check(request, twin.result(), pb.STATUS_OK)

    def cell(self):
        self.cells += 1
        code = "n = globals().get('n', 0) + 1; print(n)"
        request = pb.RunRequest(id=self.id, code=code, session=self.session)
        for _ in range(self.random.choice([1, 2])):
            assert self.run(request).stdout == b"%d\n" % self.cells

    def cancelled(self):
        call = self.stub.Run.future(request := self.request(pause=200), metadata=self.headers)
        time.sleep(self.random.random() / 5)
        cancel = pb.CancelRequest(id=self.id)
        eventually(lambda: self.stub.Cancel(cancel, metadata=self.headers).cancelled)
        self.check(request, call.result(), pb.STATUS_CANCELLED)

    def disconnected(self):
        events = self.stub.RunStream(request := self.request(pause=200), metadata=self.headers)
        seen = next(events).stdout
        self.channel.close()
        self.dial()
        # The server must cancel the run before the repeat arrives, or the repeat would keep it going.
        eventually(lambda: f'"id":"{self.id}"' in log_tail(self.served))
        result = self.run(request)
        self.check(request, result, pb.STATUS_CANCELLED)
        assert result.stdout.startswith(seen)

    def killed(self):
        request = self.request(pause=200)
        # The code names its process with PR_SET_NAME (15), so that the test can find it.
        request.code = (
            f"import ctypes; ctypes.CDLL(None).prctl(15, {self.id.encode()!r}); {request.code}"
        )
        events = self.stub.RunStream(request, metadata=self.headers)
        next(events)
        os.kill(guest_of(self.served, self.id), signal.SIGKILL)
        self.check(request, [*events][-1].result, pb.STATUS_LOST)

    def work(self, runs):
        kinds = {self.plain: 45, self.streamed: 15, self.cell: 25, self.twice_at_once: 5}
        kinds |= {self.cancelled: 4, self.disconnected: 3, self.killed: 3}
        for kind in self.random.choices(list(kinds), list(kinds.values()), k=runs):
            self.count += 1
            self.id = f"{self.name}-{self.count}"
            kind()
            self.outcomes[kind.__name__] += 1


def footprint(served):
    """Counts the server's fds and processes, apart from the two of each that a ready sandbox has."""
    eventually(
        lambda: (
            served.metric("running") == 0
            and served.metric("pool_ready") == served.metric("pool_size")
        )
    )
    pooled = 2 * served.metric("pool_ready")
    fds = os.listdir(f"/proc/{served.process.pid}/fd")
    return len(fds) - pooled, len(served.descendants()) - pooled


def log_tail(served):
    with served.log_file.open("rb") as log:
        log.seek(max(served.log_file.stat().st_size - (1 << 20), 0))
        return log.read().decode()


def guest_of(served, name):
    for pid in served.descendants():
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text().strip() == name:
                return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    raise AssertionError(f"no process is {name}")


@pytest.mark.parametrize(
    ("clients", "runs"), [(16, 640), pytest.param(64, 20_224, marks=pytest.mark.slow)]
)
def test_every_request_gets_one_right_answer_and_nothing_grows(clients, runs):
    names = [f"c{n}" for n in range(clients)]
    server = {"listen": "127.0.0.1:0", "clients": {name: {"token": True} for name in names}}
    server["remember"] = {"max_ids": 8}
    config = {"server": server, "timeout": "5m", "queue": {"concurrency": 8, "timeout": "5m"}}
    with serving(config) as served, ThreadPoolExecutor(clients) as threads:
        agents = [Agent(served, name) for name in names]
        share = runs // clients // 4
        list(threads.map(lambda agent: agent.work(share), agents))
        time.sleep(1)
        before, memory_before = footprint(served), served.mebibytes()
        list(threads.map(lambda agent: agent.work(3 * share), agents))
        eventually(
            lambda: all(now <= then for now, then in zip(footprint(served), before, strict=True))
        )
        outcomes = sum((agent.outcomes for agent in agents), collections.Counter())
        print(dict(outcomes), before, footprint(served), memory_before, served.mebibytes())
        # A sanitizer holds on to freed memory, so only the plain build is checked.
        assert served.mebibytes() < memory_before + 8 or BUILD.name != "build"
        assert len(outcomes) == 7
        assert served.metric("runs_total") - served.metric("runs_total", status="cancelled") == (
            runs - outcomes["cancelled"] - outcomes["disconnected"]
        )
