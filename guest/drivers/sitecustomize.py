"""Gives a read-only Python a user site, and sends pip there. Other venvs are left alone."""

import os
import site
import sys


class PipFinder:
    def find_spec(self, name: str, *_: object) -> None:
        if name != "pip._internal.cli":
            return
        # pip turns to the user site only outside a venv, and if it sees that it cannot write.
        venvs = __import__("pip._internal.utils.virtualenv", fromlist="_")
        vars(venvs)["_running_under_venv"] = lambda: False
        access = os.access
        vars(os)["access"] = lambda path, mode, **more: (
            not (mode & os.W_OK and f"{path}/".startswith(sys.prefix + "/"))
            and access(path, mode, **more)
        )


if sys.prefix == os.environ.get("SANDHOST_PYTHON_PREFIX") and not sys.flags.no_user_site:
    sys.meta_path.insert(0, PipFinder())
    site.ENABLE_USER_SITE = True
    folder = site.getusersitepackages()
    if os.path.isdir(folder) and folder not in sys.path:
        sys.path.insert(
            [*(each.endswith("-packages") for each in sys.path), True].index(True), folder
        )
        site.addsitedir(folder)

# The module that this one hides must still run.
sys.path.remove(os.path.dirname(__file__))
this = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ModuleNotFoundError:
    sys.modules[__name__] = this
