"""The `sandhost` command."""

import os
import sys

from ._native import tree


def main() -> None:
    # So that `python3` in the sandbox is this environment's, whether or not it is activated.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    os.execv(tree() / "bin" / "sandhost", ["sandhost", *sys.argv[1:]])


if __name__ == "__main__":
    main()
