"""The expressions of `--where` and `--set`: parsed by `ast`, run on whole columns, and never given to `eval`."""
