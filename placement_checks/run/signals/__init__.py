"""What Ctrl-C, Ctrl-Z and other signals do to a run, and how they reach a watched script."""
