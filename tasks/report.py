"""Stage 7: the results table, DVC's metrics and plots, and the HTML report."""

from farzi.report.answer import find_answer
from farzi.report.charts import draw_charts, refinement_curves
from farzi.report.lineage import lineage_curves, lineage_section
from farzi.report.page import render_page
from farzi.report.results import Results, write_csv
from farzi.report.samples import sample_sequences
from farzi.report.titles import read_titles
from farzi.runtime.console import say
from farzi.runtime.files import read_json, write_json, write_text
from farzi.summary.storage import load_summary
from farzi.workspace.publishing import publish
from farzi.workspace.stage import Stage


def run(stage: Stage) -> None:
    """Write everything under `reports/`, and log the verdict."""
    folder, summaries = stage.workspace.reports, stage.data("summaries")
    settings, results = stage.config.report, Results.load(stage.data("evaluation"))
    index = read_json(summaries / "summaries.json")["summaries"]
    scaling = read_json(stage.data("scaling.json"))
    answer = find_answer(results, settings.share, summaries)
    curves = refinement_curves(index)

    write_csv(results.rows, folder / "results.csv")
    write_csv(results.gains, folder / "gains.csv")
    write_csv(results.layers(), folder / "layers.csv")
    write_csv(curves, folder / "plots" / "curves.csv")
    charts = draw_charts(results, index, scaling, answer.name, folder / "plots")
    if lineage := load_summary(summaries / f"{answer.name}.safetensors").manifest.lineage:
        charts["updates"] = lineage_section(lineage, folder / "plots")
        stage.tracker.log_overall(curves=lineage_curves(lineage))
    titles = read_titles(stage.workspace.user_path(settings.titles)) if settings.titles else {}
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
    publish(stage.workspace, stage.tracker)
    for verdict in answer.verdicts:
        say(verdict.sentence)
    say(f"{answer.judgement}\nSummary: {stage.workspace.root / answer.file}")
    say(f"Report: {folder / 'report.html'}")
