"""UI strings that the pages and the report share."""

from typing import NamedTuple

from fsl.config.encoder_registry import split_encoder_name
from fsl.config.method_registry import format_method_name
from fsl.config.tagger import TAGGER_METRICS


class Interval(NamedTuple):
    """A confidence interval's display name, and the summary columns of its lower and upper bounds."""

    name: str
    columns: tuple[str, str]


SUPPORT_NAMES = {
    "mono": "Monophonic",
    "poly": "Polyphonic",
    "mono-low-snr": "Monophonic, low SNR",
    "mono-high-snr": "Monophonic, high SNR",
    "any": "Any polyphony",
}
SUPPORT_DESCRIPTIONS = {
    "mono": "monophonic clips",
    "poly": "polyphonic clips",
    "mono-low-snr": "monophonic clips at low SNR",
    "mono-high-snr": "monophonic clips at high SNR",
    "any": "clips of any polyphony",
}
STRATUM_NAMES = {"polyphony": "polyphony", "snr": "SNR"}
METRIC_NAMES = {
    "f_measure": "F-measure",
    "precision": "Precision",
    "recall": "Recall",
    "average_precision": "Average precision",
}
ALL_METRIC_NAMES = {
    **METRIC_NAMES,
    "accuracy": "Top-1 accuracy",
    **{metric: name[0].upper() + name[1:] for metric, name in TAGGER_METRICS.items()},
}
METRICS_WITH_CHANCE_LEVEL = ("f_measure", "file_f_measure")
CLASS_SET_NAMES = {"all": "All classes", "novel": "Novel classes", "base": "Base classes"}
STRATUM_AXIS_TITLES = {
    "polyphony": "Test polyphony, and positive clips",
    "snr": "Test SNR (dB), and positive clips",
}
CHANCE_NOTE = "Dashed marks show the chance level: the F-measure of a detector that always answers yes."
NO_SNR_NOTE = "This run's clips are unmixed or annotated throughout, so they have no SNR."
EMPTY_CELL_NOTE = "No class has enough annotations for this support set."
PRECISION_RECALL_NOTE = "Bands are 95% intervals over classes and episodes. The dashed line is a random ranking."
INTERVALS = {
    "classes": Interval("classes and episodes", ("ci_low", "ci_high")),
    "episodes": Interval("episodes only", ("episode_ci_low", "episode_ci_high")),
}
WIDGET_LABELS = {
    "run": "Run",
    "encoder": "Encoder",
    "method": "Method",
    "n_support": "Support size (clips)",
    "support": "Support set",
    "protocol": "Protocol",
    "metric": "Metric",
    "interval": "95% interval over",
    "class": "Class",
    "episode": "Episode",
    "split": "Split",
    "soundscape": "Soundscape number",
    "clip": "Clip number",
    "training": "Training",
    "against": "Compare with",
    "session_classes": "Mean over",
    "study": "Study",
    "x": "X axis",
    "series": "A line for each",
    "classes": "Classes",
    "test_clips": "Test clips",
}
PLAYBACK_NOTES = {
    "fast": "Audio is peak-normalized for listening.",
    "scaper": "Audio is peak-normalized for listening, and rendered by the fast renderer, not by Scaper as in the run.",
}
HELP_TEXTS = {
    "run": "A finished experiment, by the time it ended (UTC) and its name.",
    "support": "The labelled clips that a new class is learned from. A monophonic clip has one labelled class, "
    "and a polyphonic clip has several. Low SNR is 5 dB or less.",
    "classes": "Base classes have plenty of training data. Novel ones are learned from a support set alone.",
    "class": "Its support clips and worst errors are played below.",
    "episode": "One random draw of the support clips. A run keeps the errors of its first three.",
    "split": "Base or novel classes, for training, for validation (tuning) or for the test.",
    "polyphony": "How many classes are labelled in a clip. Scores count 5 or more as 4.",
    "snr": "Signal-to-noise ratio: how much louder a sound is than the background.",
    "soundscape": "A mixture of recordings over noise, from which the clips are cut.",
    "clip": "An excerpt of one of the annotated recordings.",
    "miss": "Clips of the class that got the lowest scores. A score above 0.5 is a detection.",
    "false_alarm": "Clips without the class that got the highest scores. A brief sound is too short to be labelled.",
    "confusion": "How often a clip of the true class gets each label. A false one is shared among its true labels.",
    "cost": "Timed in the run, on one CPU core or one GPU, without mixing the audio.",
    "forgetting": "How the base classes' score changes once the novel classes are added.",
    "findings": "Each claim is a paired comparison, and all the intervals hold together with 95% confidence. "
    "So “unclear” often means too few classes to tell.",
    "filter": "How many files or classes each step kept.",
    "status": "A pruned run has lost its embeddings and models, but keeps its results. "
    "An interrupted run was stopped by Ctrl-C or a signal.",
    "trend": "A night is flagged when a score leaves the range that the earlier nights predict.",
    "training": "The weights with the lowest validation loss are kept.",
    "against": "Differences are paired on the same classes and draws where the runs share them.",
    "study": "A finished study, by the time it ended (UTC) and its name.",
    "paper_files": "LaTeX tables, their references, and the config that reproduces the study.",
    "sessions": "The novel classes are added in groups. The performance drop is the first session minus the last.",
    "precision_recall": "The precision that each method reaches at each recall, as its threshold varies.",
    "tagger": "File F judges whether a recording has the class. Event F matches detections to annotations in time.",
    "encoder": "The model that turns a clip into an embedding.",
    "method": "How a detector for a new class is made from its support set.",
    "n_support": "How many labelled clips of each new class the method is given.",
    "protocol": "disjoint never scores a clip that shares a recording with the support. paper does, "
    "which inflates every method's score. fixed takes support and queries from separate parts.",
    "metric": "F-measure, precision and recall are taken at the threshold 0.5. "
    "Average precision judges the ranking alone.",
    "interval": "The interval over classes too tells what to expect of other sounds. "
    "Episodes alone, as in the papers, show only the variance of support sampling.",
}


def get_column_title(column: str) -> str:
    """Return the display name of a filter or a summary column. That of a swept key is the key."""
    return WIDGET_LABELS.get(column, column.removeprefix("sweep."))


def format_filter_value(column: str, value: object) -> str:
    """Return the display name of `value`, which is one of the summary's `column`."""
    if column == "method":
        return format_method_name(str(value))
    return {"support": SUPPORT_NAMES, "classes": CLASS_SET_NAMES}.get(column, {}).get(str(value), str(value))


def format_short_encoder_name(name: str) -> str:
    """Return `name` without the prefix and directory of each part, as `a+b` for `hf:org/a+b`."""
    return "+".join(part.rpartition("/")[2] for part in split_encoder_name(name))
