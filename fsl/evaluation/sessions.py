"""Incremental sessions: the order of the novel classes, each session's queries, and the statistics over sessions."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from fsl.core.seeding import compute_stable_id
from fsl.errors import ShotcallerError, format_truncated_list
from fsl.evaluation.intervals import SCORE_BOUNDS, Bounds
from fsl.evaluation.summary import ClassScores, SummaryKey, compute_statistics, summarize_class_scores
from fsl.mixing.clipset import ClipSet
from fsl.store.evaluation_schemas import SESSION_STATISTICS

DIFFERENCE_BOUNDS = (-1.0, 1.0)

# The class names that each of the sessions 1 to S adds.
type SessionGroups = tuple[tuple[str, ...], ...]
type SessionScores = Mapping[SummaryKey, ClassScores]


def split_into_sessions(novel_classes: Sequence[str], session_count: int, seed: int) -> SessionGroups:
    """Divide `novel_classes` into `session_count` equal groups, in an order that `seed` determines."""
    if not session_count:
        return ()
    class_count = len(novel_classes)
    if class_count % session_count:
        divisors = format_truncated_list((n for n in range(1, class_count + 1) if class_count % n == 0), limit=12)
        raise ShotcallerError(
            f"evaluation.sessions={session_count} does not divide the {class_count} novel test classes into equal "
            f"groups. Change classes.novel_test, or choose from: {divisors}."
        )
    shuffled_labels = sorted(novel_classes, key=lambda label: compute_stable_id(seed, "session", label))
    size = class_count // session_count
    return tuple(tuple(sorted(shuffled_labels[start : start + size])) for start in range(0, class_count, size))


def select_session_clips(clips: ClipSet, later_classes: Collection[str]) -> ClipSet:
    """Return `clips` without `later_classes`, and without the clips that have one of them as a label."""
    contents = clips.contents
    excluded_ids = contents.clip_id[contents.labelled & contents.label.isin(later_classes)]
    return ClipSet(
        clips.clips[~clips.clips.clip_id.isin(excluded_ids)].reset_index(drop=True),
        contents[~contents.clip_id.isin(excluded_ids)],
        tuple(label for label in clips.classes if label not in later_classes),
    )


def add_all_classes(class_scores: SessionScores) -> SessionScores:
    """Return `class_scores`, with an entry for the classes `all` that joins each base entry and novel entry."""
    parts_by_key: dict[SummaryKey, list[ClassScores]] = {}
    for key, entry in class_scores.items():
        parts_by_key.setdefault(key._replace(classes="all"), []).append(entry)
    return {**class_scores, **{key: _concatenate_classes(parts) for key, parts in parts_by_key.items()}}


def _concatenate_classes(parts: Sequence[ClassScores]) -> ClassScores:
    episode_count = max(len(part.scores) for part in parts)
    chance_levels = [part.chance_levels for part in parts if part.chance_levels is not None]
    return ClassScores(
        labels=tuple(label for part in parts for label in part.labels),
        scores=np.hstack([np.broadcast_to(part.scores, (episode_count, len(part.labels))) for part in parts]),
        chance_levels=np.concatenate(chance_levels) if chance_levels else None,
        positive_count=sum(part.positive_count for part in parts),
        is_constant=all(part.is_constant for part in parts),
    )


def summarize_sessions(sessions: Sequence[SessionScores]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return one cell's `SESSIONS` and `SESSION_STATISTICS` rows, from the scores of the sessions 0 to S."""
    summaries = [summarize_class_scores(scores).assign(session=index) for index, scores in enumerate(sessions)]
    rows = []
    for key in sessions[-1]:
        indices = [index for index, scores in enumerate(sessions) if key in scores]
        if key.stratum != "all":
            continue
        entries = [sessions[index][key] for index in indices]
        combinations = [("average", entries, [1 / len(entries)] * len(entries), SCORE_BOUNDS)]
        if len(entries) > 1:
            combinations.append(("performance_drop", [entries[0], entries[-1]], [1, -1], DIFFERENCE_BOUNDS))
        for statistic, terms, coefficients, bounds in combinations:
            values = estimate_combination(terms, coefficients, bounds)
            rows.append((key.classes, key.metric, statistic, *values, indices[0], indices[-1]))
    return pd.concat(summaries, ignore_index=True), pd.DataFrame(rows, columns=SESSION_STATISTICS.columns)


def estimate_combination(
    terms: Sequence[ClassScores], coefficients: Sequence[float], bounds: Bounds
) -> tuple[float, ...]:
    """Return `compute_statistics` of a linear combination of the means of `terms`, whose range is `bounds`.

    It uses jackknife pseudo-values, with one column for a class however many terms score it. A class's scores are
    therefore paired across sessions, and are not counted as independent samples.
    """
    scored_labels = [pd.Index(term.labels)[~np.isnan(term.scores).all(axis=0)] for term in terms]
    labels = pd.Index(sorted(set().union(*scored_labels)))
    pseudo_values = np.zeros((max(len(term.scores) for term in terms), len(labels)))
    squared_weights = np.zeros(len(labels))
    for term, term_labels, coefficient in zip(terms, scored_labels, coefficients, strict=True):
        scores = term.scores[:, pd.Index(term.labels).get_indexer(term_labels)]
        class_means, columns = np.nanmean(scores, axis=0), labels.get_indexer(term_labels)
        class_effects = (class_means - class_means.mean()) * (len(labels) - 1) / max(len(term_labels) - 1, 1)
        episode_effects = np.nan_to_num(scores - class_means) * len(labels) / len(term_labels)
        pseudo_values += coefficient * class_means.mean()
        pseudo_values[:, columns] += coefficient * (class_effects + episode_effects)
        squared_weights[columns] += (coefficient / len(term_labels)) ** 2
    # The few classes of an early session dominate the variance, which lowers the degrees of freedom (Satterthwaite).
    effective_count = round(squared_weights.sum() ** 2 / (squared_weights**2).sum())
    is_constant = all(term.is_constant for term in terms)
    return compute_statistics(pseudo_values, is_constant=is_constant, bounds=bounds, class_count=effective_count)
