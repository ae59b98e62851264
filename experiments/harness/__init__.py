"""What every experiment shares: the command line, settings and the run folder."""
