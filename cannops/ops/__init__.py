"""What users call: each operator checks its arguments and chooses the executor."""
