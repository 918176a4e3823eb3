"""Artifacts, Parquet schemas, sharded arrays and service discovery."""
