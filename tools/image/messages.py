"""What `sandhost image` tells the user."""

import sys


class ImageError(Exception):
    """An error to show without a traceback. Its message names the cause and the cure."""


def print_message(text: str) -> None:
    print("sandhost:", text, file=sys.stderr, flush=True)
