"""Images with their labels: the paper's benchmarks, and your own."""
