"""The command for labelled vectors."""

from pathlib import Path
from typing import Annotated, Any

import typer

from farzi.cli.options import Json, Seed, check_output, help_of, number_or_auto
from farzi.config.ridge import FeatureSettings, Kind, Mode
from farzi.runtime.console import say
from farzi.runtime.files import to_json


def _feature(name: str) -> Any:
    return typer.Option(help=help_of(FeatureSettings, name), rich_help_panel="Features")


def ridge(
    file: Annotated[
        Path,
        typer.Argument(help="An .npz file with x_train, y_train, x_test and y_test; or mnist."),
    ],
    per_class: Annotated[int, typer.Option(min=1, help="Distilled points for each class.")] = 1,
    out: Annotated[Path, typer.Option(help="The .npz file to write.")] = Path("distilled.npz"),
    mode: Annotated[
        Mode, typer.Option(help="Near real samples, from noise, or real ones.")
    ] = "real",
    alpha: Annotated[str, typer.Option(help="The full-data regulariser, or auto.")] = "1.0",
    distilled_alpha: Annotated[float, typer.Option(min=0, help="The one to refit with.")] = 0.0,
    tolerance: Annotated[float, typer.Option(min=0, help="The largest weight error.")] = 1e-6,
    features: Annotated[Kind, _feature("kind")] = "linear",
    width: Annotated[int | None, _feature("width")] = None,
    depth: Annotated[int | None, _feature("depth")] = None,
    slope: Annotated[float, _feature("slope")] = FeatureSettings.slope,
    bandwidth: Annotated[float | None, _feature("bandwidth")] = None,
    kernel: Annotated[int, _feature("kernel")] = FeatureSettings.kernel,
    stride: Annotated[int, _feature("stride")] = FeatureSettings.stride,
    channels: Annotated[int, _feature("channels")] = FeatureSettings.channels,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Distil labelled vectors into a few points on which ridge regression gives the same model."""
    from farzi.research.ridge.storage import is_ridge_file
    from farzi.research.ridge.study import Study
    from farzi.research.ridge.vectors import read_vectors

    settings = FeatureSettings(features, width, depth, slope, bandwidth, kernel, stride, channels)
    regulariser = number_or_auto(alpha, float, "--alpha")
    out = check_output(out, [str(file)], "a distilled set", is_ridge_file)
    vectors = read_vectors(None if str(file) == "mnist" and not file.exists() else file)
    study = Study.start(vectors, settings, regulariser, seed)
    trial = study.closed_form(per_class, mode, distilled_alpha, tolerance)
    assert trial.result
    trial.result.save(out)
    facts = {
        "accuracy_full": study.full().values["accuracy"],
        "accuracy_distilled": trial.values["accuracy"],
        "weight_error": trial.values["weight_error"],
        "points": len(trial.result.x),
        "alpha": study.problem.alpha,
        "distilled_alpha": distilled_alpha,
    }
    say(f"Wrote {len(trial.result.x):,} points to {out}. They are not private.")
    sentence = (
        "Test accuracy is {accuracy_distilled:.2f}% from them, and {accuracy_full:.2f}% from the "
        "full data. The weights differ by {weight_error:.1e}."
    )
    print(to_json(facts) if as_json else sentence.format(**facts))
