"""Few-shot, continual, multi-label audio classification as a plain library."""

from fsl.core.local_storage import configure_numba_cache

# This must precede the import of every compiled module, on external Dask workers too.
configure_numba_cache()
