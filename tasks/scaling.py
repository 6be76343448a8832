"""Stage 6: fit a scaling law for each method that was measured at enough sizes."""

from farzi.experiments.results import Results
from farzi.runtime.files import write_json
from farzi.scaling.compute import compare_costs
from farzi.scaling.studies import fit_series
from farzi.tasks.support.context import Context


def run(context: Context) -> None:
    """Write the fitted laws."""
    settings, results = context.parameters.scaling, Results.load(context.data("evaluation"))
    runs = results.runs("validation")
    laws = fit_series(runs, settings.share, settings.resamples)
    fitted = {"laws": laws, "compute": compare_costs(runs, results.metric)}
    write_json(
        context.data("scaling.json"), {"format_version": 1, "share": settings.share, **fitted}
    )
    for law in laws:
        constants = {name: law[name] for name in law["intervals"]}
        constants["held_out_error_percent"] = law["held_out"]["error_percent"]
        context.tracker.log(metrics={f"{law['label']}/{k}": v for k, v in constants.items()})
