"""The three ways to fill in a `Request`: the flags, a schema file, and the run that `--like` names."""
