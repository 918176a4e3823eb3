"""The claims of "Who calls the shots?" on support size, polyphony and SNR, at the levels that real recordings have.

A short clip of a real recording rarely has 4 classes, and few annotations are at -5 dB. So polyphony 2 stands for the
paper's 4, and 0 and 15 dB for its -5 and 20 dB.
"""

from collections.abc import Iterator

import pandas as pd

from fsl.analysis.contrasts import RunScoreIndex, classify_interval, estimate_contrast
from fsl.runs import Run

METHODS = ("dfsl", "logistic")
FINDING_OVERRIDES = [
    f"methods={','.join(METHODS)}",
    "support={sizes=[5, 20], conditions=['mono', 'any', 'mono-low-snr', 'mono-high-snr']}",
]
HIGH_POLYPHONY, LOW_SNR, HIGH_SNR = 2, 0, 15

# A claim's text, its metric, and the keys of the score that it expects to be higher and of the lower one.
type Claim = tuple[str, str, dict[str, object], dict[str, object]]


def _generate_claims() -> Iterator[Claim]:
    dfsl: dict[str, object] = {"method": "dfsl"}
    logistic: dict[str, object] = {"method": "logistic"}
    yield "At n = 5, dfsl beats logistic", "f_measure", dfsl, logistic
    yield "At n = 20, logistic beats dfsl", "f_measure", logistic | {"n_support": 20}, dfsl | {"n_support": 20}
    for key in (dfsl, logistic):
        yield f"n = 20 beats n = 5 ({key['method']})", "f_measure", key | {"n_support": 20}, key
        single, crowded = (key | {"stratum": "polyphony", "level": level} for level in (1, HIGH_POLYPHONY))
        quiet, loud = (key | {"stratum": "snr", "level": level} for level in (LOW_SNR, HIGH_SNR))
        unrestricted, low, high = ({"support": name} for name in ("any", "mono-low-snr", "mono-high-snr"))
        for text, metric, higher, lower in (
            ("At polyphony 1, `mono` support beats `any`", "f_measure", single, single | unrestricted),
            (
                f"At polyphony {HIGH_POLYPHONY}, `any` support beats `mono`",
                "f_measure",
                crowded | unrestricted,
                crowded,
            ),
            (f"Recall is higher at polyphony 1 than at {HIGH_POLYPHONY}", "recall", single, crowded),
            (f"Recall is higher at {HIGH_SNR} dB than at {LOW_SNR} dB", "recall", loud, quiet),
            (f"At {LOW_SNR} dB, low-SNR support has the higher recall", "recall", quiet | low, quiet | high),
            (f"At {HIGH_SNR} dB, high-SNR support has the higher recall", "recall", loud | high, loud | low),
        ):
            yield f"{text} ({key['method']})", metric, higher, lower


def tabulate_findings(run: Run) -> pd.DataFrame:
    """Return each claim's paired difference, its 95% interval alone, and its verdict under a Bonferroni correction."""
    index, claims = RunScoreIndex(run), list(_generate_claims())
    defaults = {"encoder": run.experiment.encoders[0], "protocol": "disjoint", "n_support": 5, "support": "mono"}
    rows: list[dict[str, object]] = []
    for text, metric, *keys in claims:
        higher, lower = (index.get_scores(defaults | key, metric) for key in keys)
        if higher is None or lower is None or (higher - lower).notna().any().sum() < 2:
            rows.append({"claim": text, "verdict": "not tested"})
            continue
        effect = estimate_contrast([(1, higher), (-1, lower)])
        low, high = effect.compute_interval()
        verdict = classify_interval(*effect.compute_interval(len(claims)), above="holds", below="reversed")
        rows.append(
            {
                "claim": text,
                "verdict": verdict,
                "difference": effect.mean,
                "low": low,
                "high": high,
                "classes": effect.class_count,
            }
        )
    return pd.DataFrame(rows)
