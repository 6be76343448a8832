"""Stage 2: cut the training data if asked, and draw the samples at each summary's size."""

from farzi.data.samplers import cut_training_data, draw_samples
from farzi.data.sizes import Size
from farzi.data.store import load_dataset
from farzi.tasks.support.artifacts import save_cut, save_samples
from farzi.tasks.support.context import Context


def run(context: Context) -> None:
    """Write the cut, and the windows of the samples that validation will choose among."""
    settings = context.parameters.subsample
    dataset = load_dataset(context.data("ingested"))
    dataset = cut_training_data(dataset, settings.share, settings.seed)
    save_cut(dataset, context.data("cut"))
    samples = {
        (str(method), size): draw_samples(
            dataset, method, Size.parse(size), lengths, settings.window, settings.seed
        )
        for method in settings.baselines
        for size, lengths in context.parameters.distill.row_lengths().items()
    }
    save_samples(samples, context.data("baselines.parquet"))
    context.tracker.log(
        metrics={"training_events": dataset.train_events}, tags={"data_hash": dataset.digest}
    )
