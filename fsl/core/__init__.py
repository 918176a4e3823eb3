"""Seeding, progress, splits and device selection."""
