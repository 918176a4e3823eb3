"""The names of the method `tagger`, which evaluates `teach` and `tag` on annotated recordings."""

# In a run's tables, this is both the method and its encoder.
TAGGER = "tagger"
# The Hugging Face id of the network that embeds its spectrograms.
TAGGER_MODEL = "timm/resnet18.a1_in1k"
# The display name of each metric.
TAGGER_METRICS = {
    "file_f_measure": "file F",
    "event_f_measure": "event F",
    "event_precision": "event precision",
    "event_recall": "event recall",
    "false_alarms_per_hour": "false alarms per hour",
}
