"""`python -m gradconform`."""

import sys

from gradconform.cli import main

if __name__ == "__main__":
    sys.exit(main())
