"""Makes a package that pip has just installed importable, as it would be in a new interpreter.

Python looks for the user site and reads its .pth files only as it starts.
"""

import os
import site
import sys

# Each entry names a list that has served as sys.path, and a version of a .pth file.
already_read: set[tuple[int, str, int]] = set()


def refresh(folder: str) -> None:
    """Puts the user site before the system's packages, and reads its new .pth files."""
    if folder not in sys.path:
        is_site = [str(each).endswith("-packages") for each in sys.path]
        sys.path.insert([*is_site, True].index(True), folder)
        already_read.clear()
    sys.path_importer_cache.pop(folder, None)
    for entry in sorted(os.scandir(folder), key=lambda each: each.name):
        if not entry.name.endswith(".pth"):
            continue
        version = id(sys.path), entry.name, entry.stat().st_ctime_ns
        if version not in already_read:
            already_read.add(version)
            site.addpackage(folder, entry.name, None)
