"""`python -m cannops` is the `cannops` command."""

import sys

from cannops.cli import main

if __name__ == "__main__":
    sys.exit(main())
