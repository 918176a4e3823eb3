"""A run's results as a small text table."""

import pandas as pd

from fsl.analysis.score_notes import describe_clip_origin, describe_tagger_origin
from fsl.analysis.tagger_results import build_tagger_table, split_summary
from fsl.config.method_registry import format_method_name
from fsl.config.study import format_value_text
from fsl.runs import Run
from fsl.runs.study import Study


def build_summary_table(summary: pd.DataFrame, *, sampled: str = "classes and episodes") -> tuple[str, pd.DataFrame]:
    """Return a caption, and overall F-measure by support size for the first protocol and condition of `summary`.

    `sampled` names what the intervals are over.
    """
    protocol, condition = summary.protocol.iloc[0], summary.support.iloc[0]
    rows = summary[
        (summary.protocol == protocol)
        & (summary.support == condition)
        & (summary.stratum == "all")
        & (summary.metric == "f_measure")
    ]
    output_rows: dict[tuple[str, str], dict[str, str]] = {}
    for row in rows.sort_values(["classes", "n_support"], kind="stable").itertuples():
        names = {"encoder": row.encoder, "method": format_method_name(row.method)}
        output_row = output_rows.setdefault((row.encoder, row.method), names)
        # The chance level is that of the smallest size. Under `paper`, a larger support set lowers it slightly.
        output_row.setdefault(f"{row.classes} chance", "-" if pd.isna(row.chance_level) else f"{row.chance_level:.2f}")
        if row.classes == "base":
            output_row.setdefault("base", f"{row.mean:.2f}")
        else:
            interval_text = "" if pd.isna(row.ci_low) else f" ({row.ci_low:.2f}-{row.ci_high:.2f})"
            output_row[f"novel n={row.n_support}"] = f"{row.mean:.2f}{interval_text}"
    caption = (
        f"F-measure, {protocol} protocol, {condition} support (95% interval over {sampled}). "
        "Chance is the F-measure of always answering yes."
    )
    return caption, pd.DataFrame(output_rows.values()).fillna("-")


def build_study_table(study: Study) -> tuple[str, pd.DataFrame]:
    """Return a caption, and the table of `build_summary_table` for each combination of the study's swept values."""
    (summary, _), sampled, keys = split_summary(study.summary), describe_sampling(study), _list_table_keys(study)
    captions, tables = [], []
    for _, rows in summary.groupby(keys, sort=False) if keys else [((), summary)]:
        caption, table = build_summary_table(rows, sampled=sampled)
        values = {key: format_value_text(value) for key, value in rows[keys].astype(object).iloc[0].items()}
        captions.append(caption)
        tables.append(pd.concat([pd.DataFrame(values, table.index), table], axis="columns"))
    if len(set(captions)) > 1:
        captions = [f"F-measure, for each row's first protocol and support condition (95% interval over {sampled})."]
    return captions[0], pd.concat(tables, ignore_index=True).fillna("-")


def list_summary_tables(source: Run | Study) -> list[tuple[str, pd.DataFrame]]:
    """Return the caption and the table of the scores on clips, then those of `tagger`, each if `source` has them.

    A caption ends with the origin of its scores.
    """
    clip_rows, tagger_rows = split_summary(source.summary)
    tables = []
    if len(clip_rows):
        caption, table = build_study_table(source) if isinstance(source, Study) else build_summary_table(clip_rows)
        tables.append((f"{caption} {describe_clip_origin(source)}", table))
    if len(tagger_rows):
        if isinstance(source, Study):
            sampled, keys = describe_sampling(source), _list_table_keys(source)
            caption, table = build_tagger_table(tagger_rows, sampled=sampled, swept_keys=keys)
        else:
            caption, table = build_tagger_table(tagger_rows)
        tables.append((f"{caption} {describe_tagger_origin(source)}", table))
    return tables


def describe_sampling(study: Study) -> str:
    """Return what the main intervals of `study` are over, such as "classes, folds and episodes"."""
    factors = ["classes", *["seeds"] * (study.record["seeds"] > 1), *["folds"] * (study.record["folds"] > 1)]
    return f"{', '.join(factors)} and episodes"


def _list_table_keys(study: Study) -> list[str]:
    """Return the swept keys, except those that a table already has as rows or columns."""
    return [key for key in study.swept_keys if key not in ("encoders", "methods", "support.sizes")]


def format_summary(run: Run) -> str:
    """Return the cautions of `run` and its summary tables, as plain text."""
    tables = [f"{caption}\n{format_aligned_table(table)}" for caption, table in list_summary_tables(run)]
    return "\n".join([*run.cautions, *tables])


def format_aligned_table(table: pd.DataFrame) -> str:
    """Return `table` as left-aligned plain text columns, with `-` for a missing value."""
    rows = [list(table.columns), *table.astype(str).fillna("-").to_numpy().tolist()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
