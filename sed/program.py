"""What a command and a corpus's script have in common: a log, and errors of one line."""

import logging
import os
import sys
from collections.abc import Callable

from sed.errors import UserError


def run_program(main: Callable[[], None]) -> None:
    """Call `main` with the loggers named `sed.*` on standard error."""
    log = logging.getLogger("sed")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        main()
    except BrokenPipeError:  # As under `| head`; the last flush would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        if not error.name or error.name.startswith("sed."):
            raise
        sys.exit(
            f"error: this needs {error.name.partition('.')[0]}, which is not installed: `pip "
            "install .` in the checkout adds torch and all else that a light install leaves out"
        )
    except KeyboardInterrupt:
        sys.exit(130)
