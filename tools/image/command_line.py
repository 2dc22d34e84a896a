import argparse
import re
import signal
import sys
import tarfile
from pathlib import Path

from . import build, cache, oci
from .shell import Failure, say

EXAMPLES = """examples:
  sandhost image build
  sandhost image build --name data --pip numpy pandas matplotlib --oci data.tar
  sandhost image build --name mine --from saved.tar
  sandhost image export data carried.tar && sandhost image import carried.tar"""


def name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", text):
        raise argparse.ArgumentTypeError("a name is up to 64 of a-z, 0-9, '.', '_' and '-'")
    return text


def package(text: str) -> str:
    if not re.match(r"[\w@]", text) or "\n" in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not a package")
    return text


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "sandhost image",
        description="Make and manage the microvm backend's images.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def add(command: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(command, help=summary, description=summary)
        added.add_argument("--cache", type=Path, metavar="DIR", help="default: ~/.cache/sandhost")
        return added

    making = add("build", "Build an image from Debian's packages, or from a container image")
    making.add_argument("--name", type=name, default="default")
    for kind in "apt", "pip", "npm":
        making.add_argument(
            f"--{kind}",
            nargs="+",
            action="extend",
            default=[],
            type=package,
            metavar="PACKAGE",
            help=f"more packages, from {kind}",
        )
    making.add_argument("--suite", type=name, help="Debian's release (default: this machine's)")
    making.add_argument(
        "--mirror", metavar="URL", help="default: where this machine's apt gets Debian"
    )
    making.add_argument(
        "--from", dest="archive", type=Path, metavar="FILE", help="a `docker save` or OCI archive"
    )
    making.add_argument(
        "--oci", type=Path, metavar="FILE", help="also write it as a container image"
    )
    making.add_argument("--tag", help="the container image's name (default: sandhost/NAME:latest)")
    making.add_argument(
        "--refresh", action="store_true", help="build it again, with today's packages"
    )
    add("list", "List the images")
    add("rm", "Remove images, and their snapshots").add_argument(
        "names", nargs="+", type=name, metavar="NAME"
    )
    exporting = add("export", "Write an image to one file, to carry to another machine")
    exporting.add_argument("name", type=name, metavar="NAME")
    exporting.add_argument("file", type=Path, metavar="FILE")
    importing = add("import", "Add an exported image")
    importing.add_argument("file", type=Path, metavar="FILE")
    importing.add_argument("--name", type=name, help="default: the name that it had")
    return parser.parse_args()


def carry_out(asked: argparse.Namespace) -> None:
    images = cache.Cache(asked.cache)
    if asked.command == "build":
        image = build.build(images, asked)
        if asked.oci:
            oci.write(image, asked.tag or f"sandhost/{asked.name}:latest", asked.oci)
        print(asked.name, image.id)
    elif asked.command == "list":
        for known, image in images.named().items():
            print(f"{known:20} {image.id} {image.size >> 20:6} MiB  {image.manifest['summary']}")
    elif asked.command == "rm":
        images.remove(asked.names)
    elif asked.command == "export":
        images.export(asked.name, asked.file)
    else:
        print(*images.take_in(asked.file, asked.name))


def main() -> None:
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    try:
        carry_out(parse())
    except (Failure, OSError, EOFError, tarfile.TarError) as error:
        say(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
