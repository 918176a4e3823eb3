"""The fork server imports this last. A worker's garbage collections then neither scan nor copy the shared modules."""

import gc

gc.freeze()
