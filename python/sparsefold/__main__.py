"""The `sparsefold` command. It imports no torch."""

import logging
import signal
import sys

from sparsefold import _native


def main() -> int:
    # Python's own handler would act only once the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logging.basicConfig(format="sparsefold: warning: %(message)s")
    return _native.command(sys.argv, [sys.executable, __file__])


if __name__ == "__main__":
    sys.exit(main())
