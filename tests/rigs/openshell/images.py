"""The stand-in's images. Each is the test image, with a layer of changes on top."""

import os
import stat
import subprocess
from dataclasses import dataclass, field

STANDARD_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MINIMAL = "nvcr.io/nvidia/base/ubuntu:24.04"
NO_PYTHON = {"usr/bin/python3": None, "usr/local/bin/python3": None}


@dataclass
class Image:
    environment: dict = field(default_factory=dict)
    # This maps a path to a script's text, or to None for a file that the image lacks.
    files: dict = field(default_factory=dict)


def _with_machine(name):
    """This image only claims its architecture, so it prints the upload's ELF machine and stops."""
    return Image(
        files={
            "usr/local/bin/uname": f"#!/bin/sh\necho {name}\n",
            "usr/local/bin/chmod": "#!/bin/sh\necho machine $(od -An -j18 -N1 -tu1 $2); exit 1\n",
        }
    )


IMAGES = {
    MINIMAL: Image(files=NO_PYTHON),
    "no-python": Image(files=NO_PYTHON),
    "venv": Image(
        {
            "PATH": f"/opt/venv/bin:{STANDARD_PATH}",
            "VIRTUAL_ENV": "/opt/venv",
            "GREETING": "two\nlines, 'quoted' $HOME *",
            "dotted.name": "",
        },
        {
            "opt/venv/bin/in-venv": "#!/bin/sh\n",
            "etc/profile.d/image.sh": "echo welcome; export GREETING=profile FROM_PROFILE=yes\n",
        },
    ),
    "profile-path": Image(files={"etc/profile.d/image.sh": "PATH=/opt/tools:$PATH\n"}),
    **{name: _with_machine(name) for name in ("x86_64", "aarch64", "s390x")},
}


def mount_images(folder, base):
    """Returns each image's root. The mounts end with the rig's mount namespace."""
    roots = {}
    for number, (name, image) in enumerate(IMAGES.items()):
        layer, root = folder / f"{number}.layer", folder / str(number)
        root.mkdir(parents=True)
        for path, text in image.files.items():
            (layer / path).parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                os.mknod(layer / path, stat.S_IFCHR, 0)
            else:
                (layer / path).write_text(text)
                (layer / path).chmod(0o755)
        mount = ["mount", "-t", "overlay", "-o", f"lowerdir={layer}:{base}", "overlay", root]
        subprocess.run(mount, check=True)
        roots[name] = str(root)
    return roots
