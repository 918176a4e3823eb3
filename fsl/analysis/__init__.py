"""Hypothesis tests, recommendations, comparisons and nightly outliers."""
