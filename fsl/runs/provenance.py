"""What a run's scores were measured on. Show this wherever a score or advice is shown."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from fsl.evaluation.counts import get_base_clip_weight
from fsl.mixing.plan import build_split_filters
from fsl.runs import Run
from fsl.store import schemas

NOISE_NAMES = {"brownian": "Brownian noise", "varied": "varied synthetic noise"}


@dataclass(frozen=True)
class Provenance:
    """The origin of a run's scores.

    Attributes:
        kind: What the clips are.
        origin: A noun phrase for that, such as "real recordings".
        clip_seconds: The duration of a clip.
        prevalence: The share of the test queries that have a novel test class, averaged over those classes.
    """

    kind: Literal["mixtures", "isolated", "recordings"]
    origin: str
    clip_seconds: float
    prevalence: float

    @property
    def sentence(self) -> str:
        """One line of plain text that states all of this."""
        return describe_provenances([self])


def describe_provenances(provenances: Iterable[Provenance]) -> str:
    """Return a sentence for each origin and clip duration among `provenances`, with the range of their prevalences."""
    prevalences: dict[tuple[str, str], list[float]] = {}
    for item in provenances:
        prevalences.setdefault((item.origin, f"{item.clip_seconds:.3g}"), []).append(item.prevalence)
    return " ".join(
        f"Scores are from {origin}, where a novel class is in {format_shares(shares)} of the {seconds} s clips "
        "on average."
        for (origin, seconds), shares in prevalences.items()
    )


def format_shares(shares: Iterable[float]) -> str:
    """Format the minimum and maximum of `shares` as percentages with two significant digits, or one if equal."""
    percentages = [float(f"{100 * share:.2g}") for share in shares]
    return " to ".join(f"{value:g}%" for value in sorted({min(percentages), max(percentages)}))


def get_provenance(run: Run) -> Provenance:
    """Return the provenance of `run`, of any release, from its config and plan alone."""
    experiment = run.experiment
    kind: Literal["mixtures", "isolated", "recordings"]
    if experiment.source.kind == "annotated":
        kind, origin = "recordings", "real recordings"
    elif experiment.mix.unmixed:
        kind, origin = "isolated", "isolated clips"
    else:
        background = "recorded backgrounds" if experiment.mix.backgrounds else NOISE_NAMES[experiment.mix.noise]
        kind, origin = "mixtures", f"mixtures over {background}"
    if experiment.synthetic:
        origin = f"synthetic sounds, as {origin}"
    queries = run.read_table(
        schemas.CLIPS,
        columns=["clip_id", "split", "seconds"],
        filters=[("split", "in", ["base-test", "novel-test"]), ("use", "!=", "support")],
    )
    classes = run.record["classes"]["novel-test"]
    labels = run.read_table(
        schemas.CONTENTS,
        columns=["clip_id"],
        filters=[*build_split_filters("clip_id", "novel-test"), ("labelled", "==", True), ("label", "in", classes)],
    )
    is_base = queries.split == "base-test"
    clip_count = (~is_base).sum() + is_base.sum() * get_base_clip_weight(experiment.evaluation.protocols[0])
    prevalence = labels.clip_id.isin(queries.clip_id).sum() / (len(classes) * clip_count)
    return Provenance(kind, origin, float(queries.seconds.iloc[0]), float(prevalence))
