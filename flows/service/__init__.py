"""The Prefect server, the Dask cluster and their subprocesses."""
