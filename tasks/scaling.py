"""Stage 6: fit a scaling law for each method that was measured at enough sizes."""

from farzi.report.results import Results
from farzi.research.scaling.compute import compare_costs
from farzi.research.scaling.studies import fit_series
from farzi.runtime.files import write_json
from farzi.workspace.stage import Stage


def run(stage: Stage) -> None:
    """Write the fitted laws."""
    settings, results = stage.config.scaling, Results.load(stage.data("evaluation"))
    runs = results.runs("validation")
    laws = fit_series(runs, settings.share, settings.resamples)
    fitted = {"laws": laws, "compute": compare_costs(runs, results.metric)}
    write_json(stage.data("scaling.json"), {"format_version": 1, "share": settings.share, **fitted})
    for law in laws:
        constants = {name: law[name] for name in law["intervals"]}
        constants["held_out_error_percent"] = law["held_out"]["error_percent"]
        stage.tracker.log(metrics={f"{law['label']}/{k}": v for k, v in constants.items()})
