"""The proxy reads its files off the loop, so a file that stalls delays only those who need it."""

import json
import shutil
import subprocess

import pytest
from test_egress import ASK, Internet, allowing, in_the_network

pytestmark = pytest.mark.internet

# This is the start of each script. It opens a host whose credential is in a file.
WITH_A_SECRET_FILE = """
import json, os, sys, time, sandhost
folder, ask = sys.argv[1:]
secret = f"{folder}/secret"

def rotate(value):
    with open(secret + ".new", "w") as new: new.write(value + "\\n")
    os.rename(secret + ".new", secret)

def request(host_name, times=1):
    return ask + f'''
import os
from concurrent.futures import ThreadPoolExecutor
url = "http://{host_name}.example.test/a?key=" + os.environ["TOKEN"] * {host_name == "api"}
print(*ThreadPoolExecutor({times}).map(ask, [url] * {times}))'''

def stall(times=1):
    '''Starts requests that need the secret, and returns once the host is waiting for its file.'''
    os.remove(secret)
    os.mkfifo(secret)
    waiting = host.start(request("api", times), timeout=100)
    return waiting, open(secret, "w")

def count_readers():
    links = [os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")]
    return links.count(os.path.realpath(secret)) - 1

rotate("first")
credentials = {"TOKEN": {"file": secret, "endpoints": ["http://api.example.test"]}}
host = sandhost.Host(policy=f"{folder}/policy.json", config={"credentials": credentials})
other = host.session()
other.run(request("api"))
"""


@pytest.fixture
def internet(tmp_path):
    policy = allowing({"port": 80}, {"host": "other.example.test", "port": 80}, {})
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    return Internet(tmp_path)


def with_a_secret_file(internet, script):
    return in_the_network(WITH_A_SECRET_FILE + script, internet.folder, ASK)


def keys_received(internet):
    return [each["path"].removeprefix("/a?key=") for each in internet.received()]


def test_a_stalled_secret_delays_only_the_requests_that_need_it(internet):
    script = """
waiting, writer = stall()
meanwhile = other.run(request("other")).stdout
with writer: writer.write("second\\n")
print(json.dumps([meanwhile, waiting.wait().stdout]))
host.close()
"""
    assert with_a_secret_file(internet, script) == ["served /a?key=\n", "served /a?key=******\n"]
    assert keys_received(internet) == ["first", "", "second"]


def test_a_stalled_secret_has_one_reader_and_a_deadline_and_can_be_replaced(internet):
    script = """
from concurrent.futures import ThreadPoolExecutor
waiting, writer = stall(times=16)
result = ThreadPoolExecutor().submit(waiting.wait)
most_readers = count_readers()
while not result.done():
    # One scan can see a reader twice if the next read starts meanwhile.
    most_readers = max(most_readers, min(count_readers() for _ in range(3)))
    time.sleep(0.05)
rotate("second")
other.run(request("api"))
print(json.dumps([most_readers, result.result().stdout]))
host.close()
"""
    most_readers, answers = with_a_secret_file(internet, script)
    assert most_readers == 1
    assert answers.count("the credential TOKEN was not read in time") == 16
    assert keys_received(internet) == ["first", "second"]


def test_a_host_closes_while_a_secret_is_still_being_read(internet):
    script = """
waiting, writer = stall()
host.close()
print(count_readers())
"""
    assert with_a_secret_file(internet, script) == 1


def test_the_systems_folder_of_authorities_is_trusted_and_read_in_advance(internet):
    trusted = internet.folder / "trusted"
    trusted.mkdir()
    shutil.copy(internet.state / "ca.pem", trusted)
    subprocess.run(["openssl", "rehash", trusted], check=True)
    script = """
import json, os, shutil, sys, sandhost
folder, ask = sys.argv[1:]
os.environ["SSL_CERT_DIR"] = f"/nonexistent:{folder}/trusted"
with sandhost.Host(policy=f"{folder}/policy.json") as host, host.session() as session:
    session.run(ask)
    shutil.rmtree(f"{folder}/trusted")
    print(json.dumps(session.run("print(ask('https://api.example.test/a'))").stdout))
"""
    assert in_the_network(script, internet.folder, ASK) == "served /a\n"
