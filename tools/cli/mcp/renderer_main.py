"""Starts the renderer from its zip file, unless this Python is too old and another must be tried."""

import sys

if sys.hexversion >= 0x030A0000:
    from rendering.helper import main

    main()
