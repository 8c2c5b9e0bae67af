"""The `uw-enhance` command. Its modules defer slow imports, so that `--help` is immediate."""
