"""Set-up, the demo, and what they share with the tests and the benchmarks."""
