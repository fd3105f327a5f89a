"""What every layer stands on: compilation, threads, the cache and the memory limit."""
