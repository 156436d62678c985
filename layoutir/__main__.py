"""`python -m layoutir`."""

import sys

from layoutir.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
