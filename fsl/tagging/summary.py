"""What a model has learned, for display."""

import numpy as np
import pandas as pd

from fsl.tagging.events import convert_to_score
from fsl.tagging.model import TaughtModel

EXAMPLE_COLUMNS = ["label", "id", "file", "start", "end", "negative", "leave_one_out_score", "outlier"]
MIN_EXAMPLES_FOR_OUTLIERS = 3
# An outlier is missed when it is left out, with a relative score below this fraction of its class's median.
OUTLIER_RATIO = 0.45


def list_examples(model: TaughtModel) -> pd.DataFrame:
    """Return a row for each example. `leave_one_out_score` is NaN where it was not estimated."""
    relative_scores = {
        label: scores for fit in model.fit_classes() for label, scores in fit.leave_one_out_scores.items()
    }
    prototypes = model.run_classifier.prototypes if model.run_classifier else {}
    rows = [
        (label, example_id, "", np.nan, np.nan, False, np.nan, False)
        for label, examples in prototypes.items()
        for example_id in examples
    ]
    for label, taught in model.classes.items():
        scores = relative_scores[label]
        outlier_limit = (
            min(1.0, OUTLIER_RATIO * float(np.median(list(scores.values()))))
            if len(scores) >= MIN_EXAMPLES_FOR_OUTLIERS
            else 0.0
        )
        for example in taught.examples:
            relative_score = scores.get(example.id, np.nan)
            score = float(convert_to_score(np.array(relative_score)))
            rows.append(
                (
                    label,
                    example.id,
                    example.file_name,
                    example.start,
                    example.end,
                    example.is_negative,
                    score,
                    relative_score < outlier_limit,
                )
            )
    return pd.DataFrame(rows, columns=EXAMPLE_COLUMNS)


def describe_model(model: TaughtModel) -> list[str]:
    """Return lines on each class, its leave-one-out estimate and its outliers, and on what the model stores."""
    lines = list(model.cautions)
    if model.run_classifier:
        lines.append(f"Base classes, on {model.run_classifier.metadata['encoder']}: {', '.join(model.base_labels)}")
    for label, examples in list_examples(model).groupby("label", sort=False):
        lines.append(_describe_class(model, str(label), examples))
        lines += [
            f"  Outlier: {row.file} at {row.start:.3f} s is unlike the others. To remove it: --remove-example {row.id}"
            for row in examples[examples.outlier].itertuples()
        ]
    if model.classes:
        examples = [example for taught in model.classes.values() for example in taught.examples]
        seconds = sum(len(example.audio) / example.sample_rate for example in examples)
        lines.append(
            f"Stored: {seconds:.2f} s of audio, which is the {len(examples)} example(s) alone, their file names, "
            "and embeddings of their surroundings and of any background."
        )
    return lines


def _describe_class(model: TaughtModel, label: str, examples: pd.DataFrame) -> str:
    negative_count = int(examples.negative.sum())
    negatives = f", {negative_count} negatives" if negative_count else ""
    line = f"Taught: {label} ({len(examples) - negative_count} examples{negatives})"
    if label not in model.classes:
        return f"{line}, by a release before 0.3.0"
    taught = model.classes[label]
    low_hertz, high_hertz = taught.band_hertz
    seconds = np.median([example.seconds for example in taught.positives])
    line += f", about {seconds:.3g} s at {low_hertz:,.0f} to {high_hertz:,.0f} Hz."
    if len(scores := examples.leave_one_out_score.dropna()):
        line += (
            f" Leave-one-out: {(scores >= 0.5).sum()} of {len(scores)} detected, median score {scores.median():.2f}."
        )
    if review_count := sum(record.candidate.label == label for record in model.review_records):
        line += f" Reviewed: {review_count} candidate(s)."
    if label in model.thresholds:
        line += f" Threshold: {model.thresholds[label]:g}."
    if not model.has_background(taught.spec):
        line += " No background: tag adapts to its input. Store one with teach --background."
    return line
