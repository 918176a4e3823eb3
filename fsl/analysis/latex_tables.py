"""LaTeX tables of a run's or a study's overall F-measure, to paste into a paper that loads booktabs."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath

import pandas as pd

from fsl.analysis.replicates import PooledRun, ScoreTable, estimate_change, match_replicates
from fsl.analysis.score_notes import describe_pooled_origin
from fsl.analysis.tagger_results import build_tagger_table, split_summary
from fsl.config.method_registry import format_method_name
from fsl.config.schema import Experiment
from fsl.config.study import format_value_text
from fsl.core.seeding import compute_stable_id
from fsl.errors import ShotcallerError, format_truncated_list
from fsl.files.markup import escape_latex, format_latex_table

SOURCE_NAMES = {
    "demo": "synthetic sounds",
    "esc50": "ESC-50",
    "fsd50k": "FSD50K",
    "fsd-mix": "FSD-MIX",
    "audioset": "AudioSet",
}
TABLE_COLUMNS = ["protocol", "support", "n_support"]
CLASS_SETS = ("base", "novel")
# More encoders would exceed the text width, so each then has rows instead of columns.
MAX_ENCODER_COLUMNS = 2

type Key = tuple[object, ...]


def format_latex_tables(summary: pd.DataFrame, pooled_runs: Sequence[PooledRun]) -> str:
    """Return a `table` environment for each protocol, support condition and support size.

    Each has a row for each method and swept value, and each encoder's base and novel F-measure. A column's best score
    is bold only if a paired test shows its lead over every other row.

    Args:
        summary: The summary of a run or a study.
        pooled_runs: The runs that `summary` pools, from `list_pooled_runs`.
    """
    scores = ScoreTable.from_runs(pooled_runs)
    overall = summary[(summary.stratum == "all") & (summary.metric == "f_measure")].drop_duplicates(scores.columns)
    experiments = [pooled_run.run.experiment for pooled_run in pooled_runs]
    tables, origin = [], ""
    # The caption names the data even if a run's plan is unreadable.
    with contextlib.suppress(ShotcallerError):
        origin = escape_latex(describe_pooled_origin([pooled_run.run for pooled_run in pooled_runs]))
    for _, rows in overall.groupby(TABLE_COLUMNS, sort=False):
        caption = f"{_format_caption(rows, experiments, pooled_runs)} {origin}".strip()
        tabular = _format_tabular(rows, scores)
        protocol, condition, size = rows[TABLE_COLUMNS].iloc[0]
        # The suffix keeps the labels of different studies apart in one document.
        label = f"tab:{protocol}-{condition}-{size}-{compute_stable_id(caption, tabular) % 16**4:04x}"
        lines = [r"\begin{table}", r"\centering", r"\small", rf"\caption{{{caption}}}", rf"\label{{{label}}}"]
        tables.append("\n".join([*lines, tabular, r"\end{table}"]))
    if len(split_summary(summary)[1]):
        swept_keys = scores.columns[: scores.columns.index("encoder")]
        caption, table = build_tagger_table(summary, swept_keys=swept_keys)
        lines = [r"\begin{table}", r"\centering", r"\scriptsize", rf"\caption{{{escape_latex(caption)}}}"]
        tables.append("\n".join([*lines, format_latex_table(table).rstrip(), r"\end{table}"]))
    return "\n\n".join([r"% Requires \usepackage{booktabs}", *tables]) + "\n"


def find_significant_leader(means: Mapping[Key, float], scores: ScoreTable) -> Key | None:
    """Return the cell with the highest of `means` if it leads every other with 95% confidence, or else None."""
    leader = max(means, key=means.__getitem__)
    rivals = [key for key in means if key != leader]
    if not rivals or not means.keys() <= scores.cells.keys():
        return None
    for rival in rivals:
        first, second = match_replicates(scores.cells[rival], scores.cells[leader])
        _, effect = estimate_change(first, second, has_same_draws=first[0].source == second[0].source)
        low, _ = effect.compute_interval(len(rivals))
        if not low > 0:
            return None
    return leader


def _format_tabular(rows: pd.DataFrame, scores: ScoreTable) -> str:
    encoders = list(rows.encoder.unique())
    encoder_names = _abbreviate_paths(encoders)
    has_encoder_columns = len(encoders) <= MAX_ENCODER_COLUMNS
    swept_keys = scores.columns[: scores.columns.index("encoder")]
    row_columns = [*([] if has_encoder_columns else ["encoder"]), "method", *swept_keys]
    row_keys = list(dict.fromkeys(rows[row_columns].itertuples(index=False, name=None)))
    groups = [rows[rows.encoder == encoder] for encoder in encoders] if has_encoder_columns else [rows]
    columns = [group[group.classes == class_set] for group in groups for class_set in CLASS_SETS]
    texts = [_format_scores(column, row_columns, scores) for column in columns]

    def format_row(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    lines = [rf"\begin{{tabular}}{{{'l' * len(row_columns)}{'c' * len(columns)}}}", r"\toprule"]
    if has_encoder_columns:
        headings = [rf"\multicolumn{{2}}{{c}}{{{escape_latex(encoder_names[name])}}}" for name in encoders]
        starts = [len(row_columns) + 1 + 2 * index for index in range(len(encoders))]
        lines += [format_row([""] * len(row_columns) + headings)]
        lines += [" ".join(rf"\cmidrule(lr){{{start}-{start + 1}}}" for start in starts)]
    titles = [name if name in swept_keys else name.capitalize() for name in row_columns]
    lines += [format_row([*map(escape_latex, titles), *["Base", "Novel"] * len(groups)]), r"\midrule"]
    names = [
        _abbreviate_paths([format_value_text(value) for value in values]) for values in zip(*row_keys, strict=True)
    ]
    method_names = names[row_columns.index("method")]
    method_names |= {name: format_method_name(short_name) for name, short_name in method_names.items()}
    for key in row_keys:
        labels = [escape_latex(column[format_value_text(value)]) for column, value in zip(names, key, strict=True)]
        lines.append(format_row([*labels, *(column.get(key, "--") for column in texts)]))
    chance_levels = [_format_range(f"{level:.2f}" for level in column.chance_level.dropna()) for column in columns]
    lines += [r"\midrule", format_row(["Chance", *[""] * (len(row_columns) - 1), *chance_levels])]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _format_scores(column: pd.DataFrame, row_columns: Sequence[str], scores: ScoreTable) -> dict[Key, str]:
    """Return the text of each summary row of one table `column`, by its values of `row_columns`."""
    records = {tuple(record[name] for name in scores.columns): record for record in column.to_dict("records")}
    leader = find_significant_leader({key: row["mean"] for key, row in records.items()}, scores) if records else None
    texts = {}
    for key, record in records.items():
        text = rf"\textbf{{{record['mean']:.2f}}}" if key == leader else f"{record['mean']:.2f}"
        if not pd.isna(record["ci_low"]):
            text += rf" {{\scriptsize ({record['ci_low']:.2f}--{record['ci_high']:.2f})}}"
        texts[tuple(record[name] for name in row_columns)] = text
    return texts


def _abbreviate_paths(names: Sequence[str]) -> dict[str, str]:
    """Map each name to its last path component, or every name to itself if those would not be distinct."""
    short_names = {name: PurePath(name).name if name[:1] not in "[{" else name for name in names}
    return short_names if len(set(short_names.values())) == len(short_names) else {name: name for name in names}


def _format_range(values: Iterable[int] | Iterable[str]) -> str:
    distinct_values = sorted({*values})
    return "--".join(map(str, dict.fromkeys([*distinct_values[:1], *distinct_values[-1:]]))) or "--"


def _format_caption(rows: pd.DataFrame, experiments: Sequence[Experiment], pooled_runs: Sequence[PooledRun]) -> str:
    protocol, condition, size = rows[TABLE_COLUMNS].iloc[0]
    data = escape_latex(format_truncated_list(dict.fromkeys(map(_describe_data, experiments))))
    class_counts = [_format_range(rows.n_classes[rows.classes == class_set].tolist()) for class_set in CLASS_SETS]
    episode_counts = _format_range(experiment.evaluation.episodes for experiment in experiments)
    factor_counts = {
        "seeds": len({pooled_run.seed for pooled_run in pooled_runs}),
        "folds": len({pooled_run.fold for pooled_run in pooled_runs}),
    }
    is_pooled = "run_count" in rows and rows.run_count.max() > 1
    factors = {name: count for name, count in factor_counts.items() if count > 1 and is_pooled}
    sampled = ["classes", *factors, "episodes"]
    sentences = [
        f"F-measure on {data}, under the {protocol} protocol, with $n = {size}$ support clips per class "
        f"({condition} support).",
        f"Means are over {class_counts[0]} base or {class_counts[1]} novel classes, "
        + "".join(f"{count} {name}, " for name, count in factors.items())
        + f"and {episode_counts} episodes.",
        rf"Parentheses give 95\% intervals over {', '.join(sampled[:-1])} and {sampled[-1]}.",
        r"Bold marks a column's best score only where it leads every other row in a paired test at the 5\% level.",
        "Chance is the F-measure of always answering yes.",
    ]
    if is_pooled and rows.run_count.nunique() > 1:
        sentences.append(f"Rows pool {_format_range(rows.run_count.tolist())} runs.")
    return " ".join(sentences)


def _describe_data(experiment: Experiment) -> str:
    source = experiment.source
    name = SOURCE_NAMES.get(source.kind) or (source.root.name if source.root else source.kind)
    if source.kind == "annotated":
        return f"the real recordings of {name}"
    return f"unmixed clips of {name}" if experiment.mix.unmixed else f"mixtures of {name}"
