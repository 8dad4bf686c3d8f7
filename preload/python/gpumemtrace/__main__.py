"""The `gpumemtrace` command of a wheel: becomes the native one, which lies in this package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python has ignored these two signals and may have set LC_CTYPE. A job under `run` must inherit neither.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
        os.environ.pop("LC_CTYPE", None)

    command = Path(__file__).parent / "bin/gpumemtrace"
    try:
        os.execv(command, ["gpumemtrace", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"gpumemtrace: cannot run {command}: {error.strerror}")


if __name__ == "__main__":
    main()
