"""Training on the base classes."""
