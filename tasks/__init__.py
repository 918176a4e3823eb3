"""The cached stages. Each module connects one step of `fsl` to the store."""
