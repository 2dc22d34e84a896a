"""The command line of `sandhost image`."""

import argparse
import re
import signal
import sys
import tarfile
from pathlib import Path

from . import architectures, build, cache, debian, oci
from .messages import ImageError, print_message

EXAMPLES = """examples:
  sandhost image build
  sandhost image build --name data --pip numpy pandas matplotlib --oci data.tar
  sandhost image build --name polyglot --language c go rust
  sandhost image build --name mine --from saved.tar
  sandhost image export data carried.tar && sandhost image import carried.tar"""


def image_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,63}", text):
        raise argparse.ArgumentTypeError("a name is up to 64 of a-z, 0-9, '.', '_' and '-'")
    return text


def package_name(text: str) -> str:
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

    building = add("build", "Build an image from Debian's packages, or from a container image")
    building.add_argument("--name", type=image_name, default="default")
    building.add_argument(
        "--arch",
        type=architectures.canonical,
        choices=architectures.ARCHITECTURES,
        default=architectures.native(),
        help="the CPU architecture (default: this machine's)",
    )
    for kind in "apt", "pip", "npm":
        building.add_argument(
            f"--{kind}",
            nargs="+",
            action="extend",
            default=[],
            type=package_name,
            metavar="PACKAGE",
            help=f"more packages, from {kind}",
        )
    building.add_argument(
        "--language",
        nargs="+",
        action="extend",
        default=[],
        choices=debian.LANGUAGE_PACKAGES,
        metavar="NAME",
        help=f"the toolchains of more languages: {', '.join(debian.LANGUAGE_PACKAGES)}",
    )
    building.add_argument(
        "--suite", type=image_name, help="Debian's release (default: this machine's)"
    )
    building.add_argument(
        "--mirror", metavar="URL", help="default: where this machine's apt gets Debian"
    )
    building.add_argument(
        "--from", dest="archive", type=Path, metavar="FILE", help="a `docker save` or OCI archive"
    )
    building.add_argument(
        "--oci", type=Path, metavar="FILE", help="also write it as a container image"
    )
    building.add_argument(
        "--tag", help="the container image's name (default: sandhost/NAME:latest)"
    )
    building.add_argument(
        "--refresh", action="store_true", help="build it again, with today's packages"
    )
    add("list", "List the images")
    add("rm", "Remove images, and their snapshots").add_argument(
        "names", nargs="+", type=image_name, metavar="NAME"
    )
    exporting = add("export", "Write an image to one file, to carry to another machine")
    exporting.add_argument("name", type=image_name, metavar="NAME")
    exporting.add_argument("file", type=Path, metavar="FILE")
    importing = add("import", "Add an exported image")
    importing.add_argument("file", type=Path, metavar="FILE")
    importing.add_argument("--name", type=image_name, help="default: the name that it had")
    return parser.parse_args()


def run_subcommand(arguments: argparse.Namespace) -> None:
    images = cache.ImageCache(arguments.cache)
    if arguments.command == "build":
        image = build.build(images, arguments)
        if arguments.oci:
            oci.write(image, arguments.tag or f"sandhost/{arguments.name}:latest", arguments.oci)
        print(arguments.name, image.id)
    elif arguments.command == "list":
        for known, image in images.named().items():
            size, summary = image.size >> 20, image.manifest["summary"]
            print(f"{known:20} {image.id} {size:6} MiB  {summary} ({image.architecture})")
    elif arguments.command == "rm":
        images.remove(arguments.names)
    elif arguments.command == "export":
        images.export(arguments.name, arguments.file)
    else:
        print(*images.import_archive(arguments.file, arguments.name))


def main() -> None:
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    try:
        run_subcommand(parse())
    except (ImageError, OSError, EOFError, tarfile.TarError) as error:
        print_message(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
