import sys

from ecn_core.cli import main

if __name__ == "__main__":  # vLLM's worker processes import the main module again.
    main(["reply", *sys.argv[1:]])
