"""Searches a sandbox for a secret, from inside it."""

# The code holds the secret's two halves apart, so that it does not find itself.
_SEARCH = """
def places_with_secret(head, tail):
    import contextlib, glob, os, re

    def holds(data):
        return any(data.startswith(tail, match.end()) for match in re.finditer(head, data))

    found = set()
    paths = glob.glob("/proc/[0-9]*/environ") + glob.glob("/proc/[0-9]*/cmdline")
    for top in ".", "/tmp", "/etc", "/run", "/dev/shm", os.path.expanduser("~"):
        paths += [f"{folder}/{name}" for folder, _, names in os.walk(top) for name in names]
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            if holds(file.read()):
                found.add(path)
    import ctypes
    for line in open("/proc/self/maps").read().splitlines():
        start, end = (int(each, 16) for each in line.split()[0].split("-"))
        if line.split()[1] == "rw-p" and end - start < 1 << 27:
            if holds(ctypes.string_at(start, end - start)):
                found.add("memory")
    return sorted(found)
"""


def code_to_find(secret):
    """Returns code that prints the list of places that hold `secret`: files, or "memory"."""
    head, tail = secret[:8].encode(), secret[8:].encode()
    return f"{_SEARCH}\nprint(places_with_secret({head!r}, {tail!r}))"
