"""Every Redis key, script and call; the Parquet log; the model registry."""
