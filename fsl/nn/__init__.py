"""Optimized torch layers."""
