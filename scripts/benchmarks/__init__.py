"""The benchmarks that `scripts/bench` and `scripts/bench-gateway` run."""
