"""Sentences that qualify scores wherever they are shown: their origin and prevalence, and the classes they omit."""

from collections.abc import Sequence

from fsl.config.tagger import TAGGER
from fsl.errors import ShotcallerError
from fsl.evaluation.exclusions import describe_exclusions, find_exclusions
from fsl.runs import Run
from fsl.runs.provenance import describe_provenances, format_shares, get_provenance
from fsl.runs.study import Study

MIXTURE_CAVEAT = (
    "Mixtures may not predict the level of the scores on real recordings: where both were measured, they differed by "
    "a factor of up to five (docs/real-recordings.md). To measure yours, run the preset 'annotated'."
)


def describe_clip_origin(source: Run | Study) -> str:
    """State what the clip scores of `source` were measured on, and at what prevalence. It is empty without any."""
    try:
        return describe_pooled_origin(_list_runs(source))
    except ShotcallerError as error:
        # The scores are still valid if the plan is damaged, or a study was copied without its runs.
        return f"The origin of these scores is unknown. {error}"


def describe_pooled_origin(runs: Sequence[Run]) -> str:
    """Return a sentence for each kind of clip that `runs` score, with the range of their prevalences."""
    return describe_provenances(get_provenance(run) for run in runs if run.record["encoders"])


def describe_tagger_origin(source: Run | Study) -> str:
    """State the prevalence at which the method `tagger` was scored. It is empty if `source` lacks that method."""
    try:
        tables = [run.tagger_counts for run in _list_runs(source) if "tagger" in run.record]
    except ShotcallerError as error:
        return f"The prevalence of these scores is unknown. {error}"
    shares = [
        (counts.annotated_file_count / counts.scored_file_count).groupby(counts.label).mean().mean()
        for counts in tables
    ]
    if not shares:
        return ""
    return (
        f"Scores of {TAGGER} are from real recordings, where a class is in {format_shares(shares)} "
        "of the files on average."
    )


def describe_origin(source: Run | Study) -> str:
    """Join `describe_clip_origin` and `describe_tagger_origin`. It is empty if `source` has no scores."""
    return " ".join(filter(None, (describe_clip_origin(source), describe_tagger_origin(source))))


def list_advice_caveats(run: Run) -> list[str]:
    """Return what is known about how the scores of `run` transfer to real recordings."""
    experiment = run.experiment
    is_mixed = experiment.source.kind != "annotated" and not experiment.mix.unmixed
    return [MIXTURE_CAVEAT] if is_mixed else []


def list_clip_exclusions(run: Run) -> list[str]:
    """Return messages that name the test classes with too few annotations for some cells of the clip methods."""
    if run.experiment.source.kind != "annotated" or not run.record["encoders"]:
        return []
    return describe_exclusions(find_exclusions(run.support, run.record["classes"]["novel-test"], run.experiment))


def _list_runs(source: Run | Study) -> list[Run]:
    return source.runs if isinstance(source, Study) else [source]
