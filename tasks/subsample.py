"""Stage 2: cut the training data if asked, and draw the baselines at each summary's size."""

from farzi.data.samplers import cut_training_data, sample_baseline
from farzi.data.store import load_dataset
from farzi.tasks.artifacts import save_baselines, save_cut
from farzi.tasks.context import Context


def run(context: Context) -> None:
    settings = context.parameters.subsample
    dataset = load_dataset(context.data("ingested"))
    dataset = cut_training_data(dataset, settings.share, settings.seed)
    save_cut(dataset, context.data("cut"))
    baselines = {
        (str(method), str(size)): sample_baseline(
            dataset, method, size, settings.seed, latest=settings.window == "latest"
        )
        for method in settings.baselines
        for size in context.parameters.distill.sizes
    }
    save_baselines(baselines, context.data("baselines.parquet"))
    context.tracker.log(
        metrics={"training_events": dataset.train_events}, tags={"data_hash": dataset.digest}
    )
