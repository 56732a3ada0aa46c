"""Many runs as one job: an experiment's cells, the records that they fill, and where they run."""
