"""What every other layer stands on: dtypes, argument checks, array adapters, files and the host's limits."""
