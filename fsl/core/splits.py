"""The five splits. Base classes have three; each group of novel classes has one."""

SPLITS = ("base-train", "base-val", "base-test", "novel-val", "novel-test")
TRAINING_SPLITS = ("base-train", "base-val")
