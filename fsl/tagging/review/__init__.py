"""Reviewing detections: labelling candidates, teaching the labels to the model, and ranking the rest again."""
