"""The text and tables of a run's or a study's report."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from dashboard.study_tables import build_member_table, read_config_text
from dashboard.tables import (
    build_advice,
    build_session_table,
    describe_sessions,
    list_recommendable_methods,
    list_tagger_exclusions,
    measure_cell_forgetting,
    select_rows,
)
from fsl.analysis.hypothesis_tests import evaluate_run_claims, get_main_protocol
from fsl.analysis.latex_tables import format_latex_tables
from fsl.analysis.replicates import list_pooled_runs
from fsl.analysis.score_notes import list_advice_caveats, list_clip_exclusions
from fsl.analysis.summary_table import build_summary_table, list_summary_tables
from fsl.analysis.tagger_results import advise_tagger, build_class_table, build_tagger_table, split_summary
from fsl.evaluation.metrics import add_metrics
from fsl.runs import Run
from fsl.runs.study import CONFIG_FILE, REFERENCES_FILE, TABLES_FILE, Study
from fsl.store import schemas


@dataclass
class ReportContent:
    """A page's template and variables, the tables to export by name, and the other files' functions by file name."""

    template_name: str
    variables: dict[str, object]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    text_renderers: dict[str, Callable[[], str]] = field(default_factory=dict)


def build_run_content(run: Run) -> ReportContent:
    """Return the content for `run`, which has scores. Its sections are for the run's main protocol."""
    summary, protocol = run.summary, get_main_protocol(run.experiment.evaluation.protocols)
    clip_rows, tagger_rows = split_summary(summary)
    config = json.dumps(run.record["config"], indent=2, ensure_ascii=False)
    content = ReportContent("run.html", {"protocol": protocol, "config": config})
    content.text_renderers[TABLES_FILE] = lambda: format_latex_tables(summary, list_pooled_runs(run))
    if len(clip_rows):
        _add_clip_sections(content, run, clip_rows, protocol)
    if len(tagger_rows):
        _add_tagger_section(content, run, tagger_rows)
    if run.has_sessions:
        _add_session_section(content, run, protocol)
    content.variables["tables"] = content.tables
    return content


def build_study_content(study: Study) -> ReportContent:
    """Return the content for `study`, which has scores."""
    summaries, members, config = list_summary_tables(study), build_member_table(study), read_config_text(study)
    clip_rows, tagger_rows = split_summary(study.summary)
    tables = {"runs": members}
    if len(clip_rows):
        tables |= {"headline": summaries[0][1], "scores": _select_overall_rows(clip_rows)}
    if len(tagger_rows):
        tables["tagger"] = summaries[-1][1]
    return ReportContent(
        "study.html",
        {"summaries": summaries, "members": members, "config": config},
        tables,
        {TABLES_FILE: lambda: study.latex, REFERENCES_FILE: lambda: study.bibtex, CONFIG_FILE: lambda: config},
    )


def _add_clip_sections(content: ReportContent, run: Run, summary: pd.DataFrame, protocol: str) -> None:
    condition, support_sizes = run.experiment.support.conditions[0], sorted(run.experiment.support.sizes)
    rows = select_rows(summary, protocol=protocol)
    caption, headline = build_summary_table(rows)
    verdicts = evaluate_run_claims(run)
    encoders = pd.DataFrame([{"encoder": name, **profile} for name, profile in run.record["encoders"].items()])
    encoders = encoders.drop(columns=["caution", "weight_files"], errors="ignore")
    forgetting = {size: measure_cell_forgetting(run, protocol, size, condition) for size in support_sizes}
    class_scores = _compute_class_scores(run, protocol, condition)
    content.tables |= {
        "headline": headline,
        "scores": _select_overall_rows(summary),
        "findings": verdicts,
        "forgetting": pd.concat(forgetting, names=["n_support", None]).reset_index("n_support"),
        "classes": class_scores,
        "encoders": encoders,
    }
    novel_rows = select_rows(rows, classes="novel")
    advised_rows = novel_rows[novel_rows.method.isin(list_recommendable_methods(novel_rows.method))]
    is_untested = verdicts.verdict == "not tested"
    content.variables |= {
        "caption": caption,
        "condition": condition,
        "advice": [build_advice(run, protocol, size) for size in sorted(set(advised_rows.n_support))],
        "caveats": list_advice_caveats(run),
        "exclusions": list_clip_exclusions(run),
        "tested": verdicts[~is_untested].to_dict("records"),
        "untested": verdicts.loc[is_untested, ["paper", "section", "claim", "note"]],
        "forgetting": {size: table for size, table in forgetting.items() if len(table)},
        "class_scores": {size: table.drop(columns="n_support") for size, table in class_scores.groupby("n_support")},
        "encoders": encoders.assign(weights_sha256=encoders.weights_sha256.str[:12]).rename(
            columns=lambda name: name.replace("_", " ")
        ),
    }


def _add_tagger_section(content: ReportContent, run: Run, summary: pd.DataFrame) -> None:
    caption, headline = build_tagger_table(summary)
    content.tables |= {"tagger": headline, "tagger_classes": build_class_table(run)}
    advice = advise_tagger(run, int(summary.max_support_recordings.min()))
    sentences = [*(advice.sentences if advice else []), *list_tagger_exclusions(run)]
    content.variables |= {"tagger_caption": caption, "tagger_sentences": sentences}


def _add_session_section(content: ReportContent, run: Run, protocol: str) -> None:
    statistics, support = run.session_statistics, run.experiment.support
    content.tables["session_statistics"] = statistics
    rows = select_rows(statistics, protocol=protocol, support=support.conditions[0], classes="all")
    rows = rows[rows.metric.isin(["f_measure", "accuracy"])]
    content.variables |= {
        "session_caption": describe_sessions(run),
        "sessions": {key: build_session_table(group) for key, group in rows.groupby(["encoder", "n_support"])},
    }


def _select_overall_rows(summary: pd.DataFrame) -> pd.DataFrame:
    return select_rows(summary, stratum="all").drop(columns=["stratum", "level"])


def _compute_class_scores(run: Run, protocol: str, condition: str) -> pd.DataFrame:
    """Return each method's F-measure as a column, with a row for each support size, encoder and novel class."""
    filters = schemas.build_filters(protocol=protocol, support=condition, classes="novel", stratum="all")
    counts = add_metrics(run.read_table(schemas.COUNTS, filters=filters))
    keys = ["n_support", "encoder", "label"]
    means = counts.groupby([*keys, "method"], sort=False)[["f_measure", "chance_level"]].mean().reset_index()
    scores = means.pivot_table(index=keys, columns="method", values="f_measure", sort=False)
    # Methods that hold out base classes are scored on fewer clips, which raises their chance level.
    chance_levels = means.groupby(keys).chance_level.max()
    return scores.assign(chance_level=chance_levels).reset_index().rename_axis(columns=None)
