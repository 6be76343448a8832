"""Stage 7: the results table, DVC's metrics and plots, and the HTML report."""

from farzi.experiments.results import Results, write_csv
from farzi.report.answer import find_answer
from farzi.report.charts import draw_charts, refinement_curves
from farzi.report.page import render_page
from farzi.report.samples import sample_sequences
from farzi.report.titles import read_titles
from farzi.runtime.console import say
from farzi.runtime.files import read_json, write_json, write_text
from farzi.tasks.support.context import Context
from farzi.tasks.support.publishing import publish


def run(context: Context) -> None:
    """Write everything under `reports/`, and log the verdict."""
    folder, summaries = context.workspace.reports, context.data("summaries")
    settings, results = context.parameters.report, Results.load(context.data("evaluation"))
    index = read_json(summaries / "summaries.json")["summaries"]
    scaling = read_json(context.data("scaling.json"))
    answer = find_answer(results, settings.share, summaries)
    curves = refinement_curves(index)

    write_csv(results.rows, folder / "results.csv")
    write_csv(results.gains, folder / "gains.csv")
    write_csv(results.layers(), folder / "layers.csv")
    write_csv(curves, folder / "plots" / "curves.csv")
    charts = draw_charts(results, index, scaling, answer.name, folder / "plots")
    titles = read_titles(context.workspace.user_path(settings.titles)) if settings.titles else {}
    samples = sample_sequences(summaries / f"{answer.name}.safetensors", titles)
    write_text(folder / "report.html", render_page(results, answer, scaling, charts, samples))
    metrics = {
        "judgement": answer.judgement,
        "verdict": answer.verdict.sentence,
        "file": answer.file,
        "answer": answer.metrics,
        "baselines": {name: round(value, 3) for name, value in answer.verdict.baselines.items()},
        "test": results.headline_values(),
    }
    write_json(folder / "metrics.json", metrics)
    publish(context.workspace, context.tracker)
    for verdict in answer.verdicts:
        say(verdict.sentence)
    say(f"{answer.judgement}\nSummary: {context.workspace.root / answer.file}")
    say(f"Report: {folder / 'report.html'}")
