"""End-to-end benchmarks. `benches/run` starts them."""
