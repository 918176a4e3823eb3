"""`shotcaller advise`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from shotcaller.cli.options import HomeOption, JsonOption, RunArgument, make_integer_parser
from shotcaller.cli.output import print_lines


def advise_command(
    run_name: RunArgument,
    *,
    budget: Annotated[
        int, typer.Option(parser=make_integer_parser(1, 1_000_000), metavar="N", help="Recordings per class.")
    ] = 5,
    polyphony: Annotated[
        int | None,
        typer.Option(parser=make_integer_parser(1, 100), metavar="P", help="The expected number of concurrent sounds."),
    ] = None,
    snr: Annotated[float | None, typer.Option(metavar="DB", help="The expected signal-to-noise ratio.")] = None,
    as_json: JsonOption = False,
    home: HomeOption,
) -> None:
    """Recommend a method and a support set for a labelling budget."""
    from fsl.analysis.recommendation import Recommendation, recommend_configuration
    from fsl.analysis.score_notes import describe_clip_origin, list_advice_caveats
    from fsl.analysis.tagger_results import advise_tagger, split_summary
    from fsl.runs import find_run

    run = find_run(home, run_name)
    tagger = advise_tagger(run, budget)
    has_clip_scores = (split_summary(run.summary)[0].classes == "novel").any()
    if tagger and not has_clip_scores and polyphony is None and snr is None:
        recommendation = Recommendation(None, None, [], tagger.scores["file_f_measure"], tagger.scores["chance_level"])
    elif tagger and not has_clip_scores:
        raise typer.BadParameter("'tagger' has no scores by polyphony or SNR. Omit --polyphony and --snr.")
    else:
        recommendation = recommend_configuration(run, budget, polyphony=polyphony, snr=snr)
    sentences = recommendation.sentences
    if has_clip_scores:
        sentences = [*sentences, describe_clip_origin(run), *list_advice_caveats(run)]
    if tagger:
        sentences = [*tagger.sentences, *["Among the methods that score clips:"] * bool(sentences), *sentences]
    if not as_json:
        print_lines(*run.cautions, *sentences)
        return
    document = {
        "best": recommendation.best,
        "safest": recommendation.safest,
        "f_measure": recommendation.f_measure,
        "chance_level": recommendation.chance_level,
        **({"tagger": asdict(tagger)} if tagger else {}),
        "text": sentences,
        "cautions": run.cautions,
    }
    print(json.dumps(document, default=int))
