"""What the tests of ids and traces share: a config with every log, and backends that fail."""

import json

from serving import BUILD

TRACE = "0123456789abcdef0123456789abcdef"
DENIED_CODE = "import urllib.request as u; u.urlopen('http://denied.example.test/')"


def logging_config(folder):
    """`flaky` fails twice and falls back to `local`, `down` never starts, and `lossy` is lost."""
    endpoint = {"host": "a.example.test", "port": 80}
    rule = {"endpoints": [endpoint], "binaries": [{"path": "/**"}]}
    (folder / "policy.json").write_text(json.dumps({"version": 1, "network_policies": {"a": rule}}))

    def faulty(script, **keys):
        return {"plugin": "faulty", "pool": 0, "options": {"script": script}, **keys}

    return {
        "audit_log": str(folder / "audit"),
        "plugin_paths": [str(BUILD / "lib/test-plugins")],
        "default_backend": "local",
        "retry": {"attempts": 2, "backoff": "1ms"},
        "backends": {
            "local": {"pool": 0},
            "flaky": faulty("fail", fallback=["local"]),
            "down": faulty("fail"),
            "lossy": faulty("vanish"),
            "lost_once": faulty("vanish ok"),
        },
    }


def with_policy(folder):
    return {**logging_config(folder), "policy": str(folder / "policy.json")}


def audit_lines(folder):
    return [json.loads(line) for line in (folder / "audit").read_text().splitlines()]


def audited(folder, id):
    """Returns the event and the trace of each line that has this id."""
    return [(each["event"], each["trace_id"]) for each in audit_lines(folder) if each["id"] == id]
