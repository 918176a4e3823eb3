"""BibTeX for the papers, data and encoders that experiments used. The entries are in `references.bib`."""

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files

from fsl.config.encoder_registry import list_encoder_parts
from fsl.config.schema import Experiment

# For each entry, a pattern that matches the start of the components that cite it.
PATTERNS_BY_KEY = {
    "wang2021shots": r"mixtures|source (fsd50k|fsd-mix)$|method (prototype|logistic)$|encoder conv4",
    "wang2021continual": r"protocol fixed|method (dfsl|protonet|retrain)",
    "gidaris2018dynamic": r"method dfsl",
    "snell2017prototypical": r"method protonet$",
    # The fast renderer implements Scaper's signal chain.
    "salamon2017scaper": r"mixtures",
    "piczak2015esc": r"source esc50$",
    "fonseca2022fsd50k": r"source (fsd50k|fsd-mix)$",
    "gemmeke2017audioset": r"source audioset$|encoder pann:audioset",
    "radford2022whisper": r"encoder (whisper-tiny|hf:openai/whisper)",
    "baevski2020wav2vec": r"encoder hf:facebook/wav2vec2-(base|large)(?!-(xlsr|robust))",
    "cramer2019openl3": r"encoder openl3",
    "kong2020panns": r"encoder pann",
    "he2016resnet": r"encoder (timm:(timm/)?)?resnet\d|method tagger$",
    "wightman2021resnet": r"encoder (resnet18|timm:(timm/)?resnet\d+\.a[123]_)|method tagger$",
    "mcdermott2011texture": r"encoder texture$",
}
# Components that have no publication of their own, and need no reminder.
UNPUBLISHED_PATTERN = r"encoder logmel$|source demo$|protocol |method (?!py:|predictions:)"


def format_bibtex(experiments: Sequence[Experiment]) -> str:
    """Return the entries that `experiments` should cite, after a comment for each component that has none here."""
    components = list(dict.fromkeys(name for experiment in experiments for name in _list_components(experiment)))
    text = (files("fsl.analysis") / "references.bib").read_text(encoding="utf-8")
    entries = {entry[entry.index("{") + 1 : entry.index(",")]: entry for entry in text.strip().split("\n\n")}
    cited_entries = [
        entries[key] for key, pattern in PATTERNS_BY_KEY.items() if any(re.match(pattern, name) for name in components)
    ]
    comments = [
        # BibTeX starts an entry at any at sign, even in a comment.
        f"% Add a reference for the {' '.join(name.replace('@', ' at ').split())}."
        for name in components
        if not any(re.match(pattern, name) for pattern in (*PATTERNS_BY_KEY.values(), UNPUBLISHED_PATTERN))
    ]
    return "\n\n".join(filter(None, ["\n".join(comments), *cited_entries])) + "\n"


def _list_components(experiment: Experiment) -> Iterator[str]:
    if not experiment.mix.unmixed:
        yield "mixtures"
    yield f"source {experiment.source.kind}"
    yield from (f"protocol {name}" for name in experiment.evaluation.protocols)
    yield from (f"method {name}" for name in experiment.methods)
    yield from (f"encoder {name}" for name in list_encoder_parts(experiment.encoders))
