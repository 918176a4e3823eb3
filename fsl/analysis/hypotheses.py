"""The claims of both papers' section 4, each as a contrast that is above zero if the claim holds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Unpack

from fsl.analysis.contrasts import ScoreKey

SHOTS_PAPER = "Who calls the shots?"
CONTINUAL_PAPER = "Few-shot continual learning"
# The upper limit for the paper's "slight drop" in base F-measure.
MAX_BASE_DROP = 0.05
# The continual-learning paper does not restrict its support. This resolves to `any`, or to `mono` in a run without it.
UNRESTRICTED_SUPPORT = "unrestricted"


@dataclass(frozen=True)
class Claim:
    """A hypothesis that the weighted sum of `terms`, plus `offset`, is above zero."""

    paper: str
    section: str
    # States exactly what `terms` compares. `{support}` is replaced by the value of `UNRESTRICTED_SUPPORT`.
    text: str
    # Weights and keys. A key with no encoder is tested on each of the run's encoders.
    terms: tuple[tuple[float, ScoreKey], ...] = ()
    metric: str = "f_measure"
    offset: float = 0.0
    # Set if the claim can't be tested as a contrast of scores.
    untestable_reason: str = ""


def _build_greater_than_claim(
    paper: str,
    section: str,
    text: str,
    higher: ScoreKey,
    lower: ScoreKey,
    metric: str = "f_measure",
    **shared_values: Unpack[ScoreKey],
) -> Claim:
    """Return the claim that `higher` exceeds `lower` in `metric`. Both keys default to `shared_values`."""
    defaults: ScoreKey = {"n_support": 5, "support": "mono" if paper == SHOTS_PAPER else UNRESTRICTED_SUPPORT}
    defaults.update(shared_values)
    return Claim(paper, section, text, ((1, defaults | higher), (-1, defaults | lower)), metric)


def _subtract_claims(first: Claim, second: Claim, text: str) -> Claim:
    """Return the claim that the contrast of `first` exceeds the contrast of `second`."""
    negated_terms = ((-weight, key) for weight, key in second.terms)
    return Claim(first.paper, first.section, text, (*first.terms, *negated_terms), first.metric)


def _generate_encoder_claims() -> Iterator[Claim]:
    names = {"conv4": "Conv4", "pann": "PANN", "openl3-scratch": "OpenL3 from scratch", "openl3": "Pretrained OpenL3"}
    suffix = "(dfsl, n = 5, mono support)"

    def compare_encoders(higher: str, lower: str, classes: str) -> Claim:
        text = f"{names[higher]} has a higher {classes} F than {names[lower]} {suffix}"
        return _build_greater_than_claim(
            SHOTS_PAPER, "4.1", text, {"encoder": higher}, {"encoder": lower}, method="dfsl", classes=classes
        )

    def compare_class_sets(encoder: str) -> Claim:
        return _build_greater_than_claim(
            SHOTS_PAPER, "4.1", "", {"classes": "base"}, {"classes": "novel"}, method="dfsl", encoder=encoder
        )

    yield compare_encoders("openl3-scratch", "conv4", "base")
    yield compare_encoders("pann", "openl3-scratch", "base")
    for other in ("pann", "conv4", "openl3-scratch"):
        yield compare_encoders("openl3", other, "novel")
    text = f"Base F minus novel F is larger for PANN than pretrained OpenL3 {suffix}"
    yield _subtract_claims(compare_class_sets("pann"), compare_class_sets("openl3"), text)


def _generate_method_claims() -> Iterator[Claim]:
    def compare_keys(text: str, higher: ScoreKey, lower: ScoreKey, size: int = 5) -> Claim:
        text = f"{text} in novel F (mono support)"
        return _build_greater_than_claim(SHOTS_PAPER, "4.2", text, higher, lower, n_support=size)

    for other in ("prototype", "logistic"):
        yield compare_keys(f"At n = 5, DFSL beats {other}", {"method": "dfsl"}, {"method": other})
    for size in (10, 20, 30):
        yield compare_keys(f"At n = {size}, logistic beats DFSL", {"method": "logistic"}, {"method": "dfsl"}, size)
    text = "Logistic at n = 30 beats DFSL at n = 5"
    yield compare_keys(text, {"method": "logistic", "n_support": 30}, {"method": "dfsl"})


def _generate_support_claims(method: str, size: int) -> Iterator[Claim]:
    """Yield the claims on support conditions. The paper's "polyphonic" condition is `any`, not `poly`."""
    suffix = f"({method}, n = {size})"

    def compare_conditions(text: str, stratum: str, higher: tuple[str, int], lower: tuple[str, int]) -> Claim:
        """`higher` and `lower` are each a support condition and a level of `stratum`."""
        return _build_greater_than_claim(
            SHOTS_PAPER,
            "4.3",
            f"{text} {suffix}",
            {"support": higher[0], "level": higher[1]},
            {"support": lower[0], "level": lower[1]},
            "recall" if stratum == "snr" else "f_measure",
            method=method,
            n_support=size,
            stratum=stratum,
        )

    low_snr, high_snr = "mono-low-snr", "mono-high-snr"
    text = "At polyphony 1, novel F is higher with 'mono' support than 'any'"
    yield compare_conditions(text, "polyphony", ("mono", 1), ("any", 1))
    text = "At polyphony 4, novel F is higher with 'any' support than 'mono'"
    yield compare_conditions(text, "polyphony", ("any", 4), ("mono", 4))
    text = "At -5 dB, novel recall is higher with low-SNR support than high-SNR"
    yield compare_conditions(text, "snr", (low_snr, -5), (high_snr, -5))
    text = "At 20 dB, novel recall is higher with high-SNR support than low-SNR"
    yield compare_conditions(text, "snr", (high_snr, 20), (low_snr, 20))
    text = "Novel F is higher with 'mono' support at polyphony 1 than 'any' at polyphony 4"
    yield compare_conditions(text, "polyphony", ("mono", 1), ("any", 4))

    mono_drop, any_drop = (compare_conditions("", "polyphony", (name, 1), (name, 4)) for name in ("mono", "any"))
    text = "Novel F at polyphony 1 minus that at 4 is larger with 'mono' support than 'any'"
    yield _subtract_claims(mono_drop, any_drop, f"{text} {suffix}")
    high_drop, low_drop = (compare_conditions("", "snr", (name, 20), (name, -5)) for name in (high_snr, low_snr))
    text = "Novel recall at 20 dB minus that at -5 dB is larger with high-SNR support than low-SNR"
    yield _subtract_claims(high_drop, low_drop, f"{text} {suffix}")


def _build_mismatch_claim() -> Claim:
    def build_mismatch_cost(method: str) -> Claim:
        at_polyphony_1, at_polyphony_4, *_ = _generate_support_claims(method, 5)
        terms = at_polyphony_1.terms + at_polyphony_4.terms
        return Claim(SHOTS_PAPER, "4.3", "", tuple((weight / 2, key) for weight, key in terms))

    text = (
        "Mismatched support ('any' at polyphony 1, 'mono' at 4) lowers novel F more for logistic than DFSL, "
        "on average (n = 5)"
    )
    return _subtract_claims(build_mismatch_cost("logistic"), build_mismatch_cost("dfsl"), text)


def _generate_continual_claims() -> Iterator[Claim]:
    suffix = "(n = 5, {support} support)"

    def compare_methods(
        section: str, text: str, higher: str, lower: str, classes: str = "novel", metric: str = "f_measure"
    ) -> Claim:
        return _build_greater_than_claim(
            CONTINUAL_PAPER, section, f"{text} {suffix}", {"method": higher}, {"method": lower}, metric, classes=classes
        )

    for classes in ("base", "novel"):
        text = f"Retraining has a higher {classes} mAP than DFSL"
        yield compare_methods("4.1", text, "retrain", "dfsl", classes, "average_precision")
        text = f"The prototypical network has a lower {classes} mAP than DFSL"
        yield compare_methods("4.1", text, "dfsl", "protonet", classes, "average_precision")
    for other in ("retrain", "prototype"):
        yield compare_methods("4.1", f"DFSL has a higher novel F than {other}", "dfsl", other)
        text = f"DFSL has a higher novel mAP than {other}"
        yield compare_methods("4.2", text, "dfsl", other, metric="average_precision")
    text = f"DFSL loses under {MAX_BASE_DROP} of base F"
    yield replace(compare_methods("4.1", text, "dfsl", "base", "base"), offset=MAX_BASE_DROP)
    text = "A single-label softmax raises the base classifier's F"
    yield compare_methods("4.1", text, "base-softmax", "base", "base")
    yield compare_methods("4.1", "A single-label softmax raises DFSL's novel F", "dfsl-softmax", "dfsl")
    text = "The prototypical network never scores above 0.5"
    yield Claim(CONTINUAL_PAPER, "4.1", text, untestable_reason="ours learns a bias, so it can")

    text = f"DFSL has a higher F on base classes than on novel ones {suffix}"
    yield _build_greater_than_claim(
        CONTINUAL_PAPER, "4.3", text, {"classes": "base"}, {"classes": "novel"}, method="dfsl"
    )
    text = f"DFSL gives a novel label to a base class's clips at a higher rate than the reverse {suffix}"
    key: ScoreKey = {"method": "dfsl", "n_support": 5, "support": UNRESTRICTED_SUPPORT}
    yield Claim(CONTINUAL_PAPER, "4.3", text, ((1, key),), "confusion")

    text = "Training the generator on unseen classes, not pseudo-novel ones,"
    yield compare_methods("4.4", f"{text} raises novel F", "dfsl-novel", "dfsl-half")
    yield compare_methods("4.4", f"{text} lowers base F", "dfsl-half", "dfsl-novel", "base")


CLAIMS = (
    *_generate_encoder_claims(),
    *_generate_method_claims(),
    *(claim for size in (5, 30) for method in ("dfsl", "logistic") for claim in _generate_support_claims(method, size)),
    _build_mismatch_claim(),
    *sorted(_generate_continual_claims(), key=lambda claim: claim.section),
)
