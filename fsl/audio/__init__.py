"""Decoding, resampling, loudness and fingerprints."""
