"""Finds the installed distributions of the application that embeds the host.

The local backend shows sandboxes this interpreter's packages, and is told to leave these out.
"""

import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

# A launcher starts or calls an application without being one, and sandboxed code may need it. Each
# entry is the name of a distribution, of a module, or of both. A launcher that is not listed is
# hidden along with the application.
_LAUNCHERS = frozenset(
    """
    _pytest anyio asgiref celery click coverage daphne debugpy django fastapi fastapi_cli
    flask google_adk gradio granian gunicorn hypercorn ipykernel ipykernel_launcher ipython
    jupyter_client jupyter_core marimo mcp nose2 openai_agents pip pluggy py pydantic pytest
    sandhost starlette streamlit tornado traitlets trio typer uvicorn waitress werkzeug xdist
    """.split()  # noqa: SIM905
)
_METADATA = (".dist-info", ".egg-info")
# Every host of this process hides every distribution found so far, because an adapter may reopen
# its host from a framework's task, where the application is not on the stack.
_found: set[Path] = set()


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _is_launcher(module: str) -> bool:
    parts = module.lower().split(".")
    return parts[0] in _LAUNCHERS or "_".join(parts[:2]) in _LAUNCHERS


def _name_of(metadata: Path) -> str:
    return _normal(metadata.stem.partition("-")[0])


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return ""


def _callers() -> list[str]:
    """Returns the files on the call stack, innermost first, but not Python's or a launcher's."""
    files = []
    frame: FrameType | None = sys._getframe()
    while frame:
        module, file = str(frame.f_globals.get("__name__")), frame.f_globals.get("__file__")
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        if isinstance(file, str) and not is_standard and not _is_launcher(module):
            files.append(file)
        frame = frame.f_back
    return files


_importers = _callers()


def _package_folders() -> Iterator[Path]:
    for entry in sys.path:
        if isinstance(entry, str) and os.path.basename(entry) in ("site-packages", "dist-packages"):
            yield Path(entry)


def _metadata_in(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in os.listdir(folder) if name.endswith(_METADATA)]
    except OSError:
        return []


def _lists(metadata: Path, relative: str) -> bool:
    """Returns whether a distribution's metadata says that it installed this path."""
    if record := _text(metadata / "RECORD"):
        return any(f"\n{start}" in f"\n{record}" for start in (f"{relative},", f'"{relative}"'))
    if files := _text(metadata / "installed-files.txt"):
        return f"../{relative}" in files.splitlines()
    return re.split(r"[/.]", relative)[0] in _text(metadata / "top_level.txt").split()


@functools.cache
def _owner(file: str) -> Path | None:
    """Returns FOLDER/NAME of the distribution that installed a file, or else of its top module."""
    for folder in _package_folders():
        relative = os.path.relpath(os.path.realpath(file), os.path.realpath(folder))
        is_outside = relative.startswith("../")
        if is_outside and not re.fullmatch(r"(\.\./){1,4}bin/[^/]+", relative):
            continue
        top = Path(relative).name if is_outside else re.split(r"[/.]", relative)[0]
        # Most distributions are named after their module, which spares reading the others' lists.
        likely_first = sorted(_metadata_in(folder), key=lambda each: _name_of(each) != _normal(top))
        # A file that was added after the installation belongs with the package that it is in.
        packages = [] if is_outside else list(Path(relative).parents)[:-1]
        for listed in (relative, *(f"{package}/__init__.py" for package in packages)):
            for metadata in likely_first:
                if _lists(metadata, listed):
                    return folder / _name_of(metadata)
        if not is_outside:
            return folder / top
    return None


def _owners(files: list[str]) -> list[Path | None]:
    """Returns the files' distinct owners, except launchers. None stands for uninstalled code."""
    owners = dict.fromkeys(map(_owner, files))
    return [owner for owner in owners if not owner or owner.name not in _LAUNCHERS]


def _requirements(distribution: Path) -> set[str]:
    """Returns the names of a distribution's requirements, without those of its extras."""
    return {
        _normal(name)
        for metadata in _metadata_in(distribution.parent)
        if _name_of(metadata) == distribution.name
        for name in re.findall(
            r"^Requires-Dist: *([\w.-]+)(?!.*extra *==)", _text(metadata / "METADATA"), re.M
        )
    }


def distributions() -> list[str]:
    """Returns FOLDER/NAME of each distribution that belongs to the application.

    These are the distribution that holds `__main__`, the one that is opening a host, and any
    further up the stack that depends on the opener or on sandhost.
    """
    opener, *outer = _owners(_callers()) or _owners(_importers) or [None]
    main = getattr(sys.modules.get("__main__"), "__file__", None)
    found = {owner for owner in (opener, *_owners([main] if main else [])) if owner}
    for owner in outer:
        if owner and _requirements(owner) & {"sandhost", *(each.name for each in found)}:
            found.add(owner)
    _found.update(found)
    return sorted(map(str, _found.copy()))
