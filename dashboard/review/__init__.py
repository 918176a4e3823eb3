"""The review page. It is an app of its own, and unlike the results dashboard it imports torch."""
