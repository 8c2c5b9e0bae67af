"""Each module is one benchmark: `python -m benchmarks.NAME --help`. Run them on a quiet machine."""
