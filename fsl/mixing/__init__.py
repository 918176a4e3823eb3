"""A mixture is a few rows of a plan, rendered on demand."""
