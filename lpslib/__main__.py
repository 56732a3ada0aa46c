import sys

from lpslib.cli import main

if __name__ == "__main__":
    sys.exit(main())
