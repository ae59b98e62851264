"""wordlab's command line: `python launch.py --help`."""

from experiments.harness.cli import main

if __name__ == "__main__":
    main()
