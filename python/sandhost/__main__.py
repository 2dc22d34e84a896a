"""The `sandhost` command of a wheel, which hands over to the native program."""

import os
import sys

from ._native import install_prefix


def main() -> None:
    # This makes `python3` in the sandbox this environment's, whether or not it is activated.
    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    os.execv(install_prefix() / "bin" / "sandhost", ["sandhost", *sys.argv[1:]])


if __name__ == "__main__":
    main()
