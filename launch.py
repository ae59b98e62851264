"""wordlab's command line: `python launch.py --help`."""

from wordlab.experiments.harness.cli import main

if __name__ == "__main__":
    main()
