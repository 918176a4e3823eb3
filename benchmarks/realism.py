"""How well mixtures predict scores on real recordings. `within_tolerance` and `same_ranking` are for `matched`.

DATA has `events.csv`, and `no-animal.txt`, which lists recordings of background alone. Its events are cut out and
mixed, and each method's novel F is compared with the annotated run's. The recipes are the paper's, the field recipe
over those backgrounds, and `matched`: the field recipe with the polyphony and SNR that suit such events.
"""

import itertools
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

from benchmarks.real_findings import FINDING_OVERRIDES, tabulate_findings
from flows.pipeline import Pipeline
from fsl.analysis.contrasts import average_scores, estimate_contrast
from fsl.audio.reader import read_mono
from fsl.config.loading import load_experiment
from fsl.config.source import ClassesConfig
from fsl.evaluation.metrics import add_metrics
from fsl.runs import Run, publish_run
from fsl.runs.provenance import get_provenance
from fsl.sources.classes import choose_classes
from fsl.store import schemas
from tasks.job import Job

ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 0.05, 0.25
# Each cut has this much audio around its annotation, since a real clip has the surroundings of a short call too.
MARGIN_SECONDS = 0.06
MIN_RECORDINGS = 3
COMMON_OVERRIDES = [
    "methods=prototype,dfsl,logistic,logistic-tuned,calibrated,self-training",
    "support={sizes=[5], conditions=['any']}",
    "training={features=512, max_steps=1500, validate_every=250}",
    "dfsl.max_steps=300",
    "evaluation={episodes=30, validation_episodes=5}",
]
# Events from the field have their own variation and reverberation already.
FIELD_OVERRIDES = ["mix={max_semitones=0, max_stretch=0, reverb_share=0}"]
# They have their own noise and unknown sounds too, and rarely overlap. Selected on the validation classes.
MATCHED_OVERRIDES = ["mix={max_classes=1, base_overlap_share=0.1, distractor_share=0, snr_db=[15, 20, 25, 30]}"]
RECIPE_NAMES = ("matched", "field", "paper")
# Relative to `--soundscapes`.
SOUNDSCAPE_SHARES = {"base_train": 1, "base_val": 0.25, "base_test": 0.55, "novel_val": 0.8, "novel_test": 0.8}


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--classes", choices=("validation", "test"), default="test", help="the classes to score")
    parser.add_argument("--encoder", default="resnet18+texture")
    parser.add_argument("--soundscapes", type=int, default=1_600, help="the number of base training soundscapes")
    parser.add_argument("--recipes", nargs="*", choices=RECIPE_NAMES, default=RECIPE_NAMES)
    parser.add_argument("--findings", action="store_true", help="also test the papers' claims on the recordings")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of every run")
    parser.add_argument("--home", type=Path, help="keep the runs and the cache here")


def run_benchmark(options: Namespace) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        home, data = (options.home or Path(temporary_directory)).resolve(), options.data.resolve()
        events = pd.read_csv(data / "events.csv")
        classes = _choose_classes(events, options.classes)
        common = [f"encoders={options.encoder}", *COMMON_OVERRIDES, *_format_classes(classes), *options.set]
        real_overrides = [f"source.root={data / 'events.csv'}", *common]
        real = _run_in_process("annotated", real_overrides, home)
        time_expansion = int(real.soundscapes.time_expansion.iloc[0])
        catalog_name = next(name for name in real.record["artifacts"] if name.startswith("catalog/"))
        annotations = schemas.ANNOTATIONS.read_rows(home / "store" / catalog_name)
        manifest = _cut_events(
            data, annotations, classes, real.make_renderer_spec().sample_rate, home / f"{options.classes}-events"
        )
        recording_counts = pd.read_csv(manifest).groupby("label").recording.nunique()
        base_classes = [label for label in classes["base"] if recording_counts.get(label, 0) >= MIN_RECORDINGS]
        classes = classes | {"base": base_classes}
        counts = [
            f"mix.soundscapes.{name}={round(share * options.soundscapes)}" for name, share in SOUNDSCAPE_SHARES.items()
        ]
        field = [
            f"mix.backgrounds={_link_backgrounds(data, home / 'backgrounds')}",
            f"mix.time_expansion={time_expansion}",
            f"mix.empty_share={_measure_empty_share(real):.2f}",
            *FIELD_OVERRIDES,
        ]
        recipes = {"paper": ["mix.recipe=paper"], "field": field, "matched": [*field, *MATCHED_OVERRIDES]}
        mixture_overrides = [f"source.root={manifest}", *common, *_format_classes(classes), *counts]
        mixtures = {
            name: _run_in_process("folder", [*mixture_overrides, *recipes[name]], home) for name in options.recipes
        }
        result = _compare_runs(real, mixtures)
        if options.findings:
            findings = tabulate_findings(_run_in_process("annotated", [*real_overrides, *FINDING_OVERRIDES], home))
            print(findings.to_markdown(index=False, floatfmt=".3f"))
        return result


def rescale_to_prevalence(counts: pd.DataFrame, prevalences: pd.Series[float]) -> pd.DataFrame:
    """Return F (episodes, classes) from each detector's hit and false alarm rates in `counts`, at `prevalences`."""
    counts = add_metrics(counts[counts.label.isin(prevalences.index)])
    prevalence = counts.label.map(prevalences)
    true_positives = counts.recall * prevalence
    false_positives = counts.weighted_false_alarms / counts.negatives * (1 - prevalence)
    scores = counts.assign(score=2 * true_positives / (true_positives + false_positives + prevalence))
    return scores.pivot(index="episode", columns="label", values="score")


def _compare_runs(real: Run, mixtures: dict[str, Run]) -> dict[str, object]:
    """Print the tables of scores and of method pairs, for the classes that the real run scored."""
    methods = real.experiment.methods
    real_scores = {method: _tabulate_f_measures(_read_novel_counts(real, method)) for method in methods}
    reference = _read_novel_counts(real, methods[0]).groupby("label").first().loc[real_scores[methods[0]].columns]
    prevalences = reference.positives / (reference.positives + reference.negatives)
    table = pd.DataFrame({"real": {method: average_scores(scores) for method, scores in real_scores.items()}})
    for name, run in mixtures.items():
        counts = {method: _read_novel_counts(run, method) for method in methods}
        table[name] = [average_scores(rescale_to_prevalence(counts[method], prevalences)) for method in methods]
        table[f"{name}, as reported"] = [
            average_scores(_tabulate_f_measures(counts[method])[prevalences.index]) for method in methods
        ]
    pairs = []
    for first, second in itertools.combinations(methods, 2):
        effect = estimate_contrast([(1, real_scores[first]), (-1, real_scores[second])])
        low, high = effect.compute_interval()
        differences = {name: table[name][first] - table[name][second] for name in mixtures}
        pairs.append({"pair": f"{first} - {second}", "real": effect.mean, "low": low, "high": high, **differences})
    pair_table = pd.DataFrame(pairs)
    separated = pair_table[(pair_table.low > 0) | (pair_table.high < 0)]
    for run in (real, *mixtures.values()):
        print(get_provenance(run).sentence)
    print(f"{len(prevalences)} classes, at a mean prevalence of {prevalences.mean():.4f}")
    print(table.to_markdown(floatfmt=".3f"), pair_table.to_markdown(index=False, floatfmt=".3f"), sep="\n\n")
    result: dict[str, object] = {"f_measure": table.round(4).to_dict(), "separated_pairs": len(separated)}
    if "matched" in mixtures:
        tolerances = (RELATIVE_TOLERANCE * table.real).clip(lower=ABSOLUTE_TOLERANCE)
        result["within_tolerance"] = bool(((table.matched - table.real).abs() <= tolerances).all())
        result["same_ranking"] = bool((separated.matched * separated.real > 0).all())
    return result


def _measure_empty_share(run: Run) -> float:
    """Return the share of the validation queries that have no label."""
    queries = run.clips.query("split in ['base-val', 'novel-val'] and use != 'support'")
    return float((queries.polyphony == 0).mean())


def _tabulate_f_measures(counts: pd.DataFrame) -> pd.DataFrame:
    scores = add_metrics(counts).pivot(index="episode", columns="label", values="f_measure")
    return scores.dropna(axis="columns", how="all")


def _read_novel_counts(run: Run, method: str) -> pd.DataFrame:
    return run.read_table(schemas.COUNTS, filters=schemas.build_filters(method=method, classes="novel", stratum="all"))


def _choose_classes(events: pd.DataFrame, scored_classes: str) -> dict[str, list[str]]:
    """For `validation`, the default test classes get no role, and some base classes take over the tuning."""
    recording_counts = events.groupby("label").path.nunique()
    roles = choose_classes(recording_counts.index[recording_counts >= MIN_RECORDINGS], ClassesConfig())
    base, validation, test = (
        [label for label in roles if roles[label] == role] for role in ("base", "novel-val", "novel-test")
    )
    if scored_classes == "validation":
        base, validation, test = base[len(validation) :], base[: len(validation)], validation
    return {"base": base, "novel-val": validation, "novel-test": test}


def _format_classes(classes: dict[str, list[str]]) -> list[str]:
    return [f"classes.{role.replace('-', '_')}={labels!r}" for role, labels in classes.items()]


def _cut_events(
    data: Path, annotations: pd.DataFrame, classes: dict[str, list[str]], rate: int, directory: Path
) -> Path:
    """Write the `annotations` of `classes` as files, except base ones with novel audio. Return their manifest."""
    roles = {label: role for role, labels in classes.items() for label in labels}
    directory.mkdir(parents=True, exist_ok=True)
    rows = []
    for path, events in annotations.groupby("path"):
        audio = None
        for event in events[events.label.isin(roles)].itertuples():
            overlapping_labels = events.label[(events.start < event.end) & (events.end > event.start)]
            if roles[event.label] == "base" and any(roles.get(label, "base") != "base" for label in overlapping_labels):
                continue
            name = f"{event.Index}.wav"
            if not (directory / name).exists():
                audio = read_mono(data / path, rate) if audio is None else audio
                first, stop = round((event.start - MARGIN_SECONDS) * rate), round((event.end + MARGIN_SECONDS) * rate)
                cut = audio[max(first, 0) : stop]
                soundfile.write(directory / name, 0.5 * cut / max(np.abs(cut).max(), 1e-12), rate, "FLOAT")
            rows.append((name, event.label, f"{path} {event.label}"))
    pd.DataFrame(rows, columns=["path", "label", "recording"]).to_csv(directory / "manifest.csv", index=False)
    return directory / "manifest.csv"


def _link_backgrounds(data: Path, directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    for name in (data / "no-animal.txt").read_text().splitlines():
        (link := directory / Path(name).name).unlink(missing_ok=True)
        link.symlink_to(data / name)
    return directory


def _run_in_process(preset: str, overrides: Sequence[str], home: Path) -> Run:
    def build_jobs(stage_name: str, cached_jobs: Sequence[Job], missing_jobs: Sequence[Job]) -> None:
        for job in missing_jobs:
            job.run()

    experiment = load_experiment(preset, overrides)
    return publish_run(home, experiment, *Pipeline(experiment, home, "cpu", build_jobs).run())
