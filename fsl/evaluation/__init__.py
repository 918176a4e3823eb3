"""Support draws, counts and summaries, shared by every method."""
