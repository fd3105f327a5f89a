"""What every layer stands on: compilation, threads, caches, locks and the limits of the job."""
