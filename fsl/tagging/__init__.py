"""Teaching a model new sounds from a few recordings, and finding them in others. No Prefect or Dask starts."""
