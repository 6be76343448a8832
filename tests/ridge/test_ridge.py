"""Closed-form distillation, held against scikit-learn's own ridge regression."""

import json
from collections import deque
from pathlib import Path

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.utils.estimator_checks import check_estimator
from typer.testing import CliRunner

from farzi import FarziError, FeatureSettings, RidgeDistiller, RidgeSet
from farzi.cli.main import app
from farzi.config.ridge import Kip
from farzi.research.ridge import algebra, kip
from farzi.research.ridge.study import Study
from farzi.research.ridge.vectors import Vectors, read_vectors

INVERTIBLE = [
    FeatureSettings(),
    FeatureSettings("leaky-relu"),
    FeatureSettings("leaky-relu", width=12, depth=3),
    FeatureSettings("conv", kernel=2, depth=2),
    FeatureSettings("conv", kernel=2, stride=2, channels=3),
    FeatureSettings("fourier"),
    FeatureSettings("fourier", width=16, bandwidth=1.0),
    FeatureSettings("deep-linear", width=30),
]
NOT_INVERTIBLE = [
    FeatureSettings("leaky-relu", width=40),
    FeatureSettings("leaky-relu", slope=0),
    FeatureSettings("conv", kernel=2, channels=2),
    FeatureSettings("fourier", width=40),
    RBFSampler(gamma=0.02, n_components=30, random_state=0),
]


@pytest.fixture(scope="module")
def data():
    """Four classes of 4x5 images, 200 for training and 100 for testing."""
    random = np.random.default_rng(0)
    y = np.arange(300) % 4
    x = 0.6 * random.normal(size=(4, 4, 5))[y] + random.normal(size=(300, 4, 5))
    names = np.array([*"abcd"])[y]
    return {"x_train": x[:200], "y_train": names[:200], "x_test": x[200:], "y_test": names[200:]}


def weights(features, targets, alpha):
    model = Ridge(alpha, fit_intercept=False, solver="svd")
    model = model if alpha else LinearRegression(fit_intercept=False)
    return model.fit(features, targets).coef_


def error_of(model, x, y):
    full = weights(model.map_features(x), y[:, None] == model.classes_, model.alpha_)
    refitted = weights(model.map_features(model.X_), model.Y_, model.distilled_alpha)
    return algebra.relative_error(refitted, full)


@pytest.mark.parametrize("features", INVERTIBLE, ids=lambda each: each.label)
@pytest.mark.parametrize("mode", ["real", "noise"])
def test_a_refit_recovers_the_full_model(data, features, mode):
    x, y = data["x_train"], data["y_train"]
    for per_class in (1, 3, 10):
        for alpha in (0, 1e-6, 0.1, 100):
            model = RidgeDistiller(per_class, features=features, mode=mode, distilled_alpha=alpha)
            points, targets = model.fit_resample(x, y)
            assert (points.shape, targets.shape) == ((4 * per_class, 4, 5), (4 * per_class, 4))
            assert error_of(model, x, y) < 1e-7, (per_class, alpha)


@pytest.mark.parametrize("features", NOT_INVERTIBLE, ids=str)
@pytest.mark.parametrize("alpha", [0, 0.5])
def test_a_map_with_no_inverse_is_sent_to_labels_only(data, features, alpha):
    x, y = data["x_train"], data["y_train"]
    with pytest.raises(FarziError, match=r"cannot be inverted.*labels-only"):
        RidgeDistiller(2, features=features).fit(x, y)
    model = RidgeDistiller(2, features=features, mode="labels-only", distilled_alpha=alpha)
    with pytest.raises(FarziError, match=r"must span.*ask for up to \d+ points"):
        model.fit(x, y)
    model.set_params(per_class=10).fit(x, y)
    assert error_of(model, x, y) < 1e-7
    assert {point.tobytes() for point in model.X_} <= {point.tobytes() for point in x}


def test_a_real_sample_gets_a_regulariser_of_its_own():
    """Forty noisy rows of forty features fit badly at the regulariser that suits all the rows."""
    random, y = np.random.default_rng(0), np.arange(3000) % 4
    x = 0.4 * random.normal(size=(4, 40))[y] + random.normal(size=(3000, 40))
    study = Study.start(
        Vectors(x[:2000], y[:2000], x[2000:], y[2000:], np.arange(4), None),
        FeatureSettings(),
        1e-6,
        0,
    )
    (trial,) = study.baselines(10, None)
    sample = trial.result
    untuned = study.problem.accuracy(
        algebra.ridge_operator(sample.x, 1e-6) @ sample.y, x[2000:], y[2000:]
    )
    assert trial.values["accuracy"] > untuned + 20


def test_labels_only_finds_the_samples_with_rare_features(data):
    x, y = data["x_train"].reshape(200, -1).copy(), data["y_train"]
    x[:, :3] = np.eye(200)[:, [17, 99, 160]]
    assert error_of(RidgeDistiller(5, mode="labels-only").fit(x, y), x, y) < 1e-7


def test_a_users_transformer_is_inverted_and_checked(data):
    x, y = data["x_train"], data["y_train"]
    assert error_of(RidgeDistiller(features=PCA(8)).fit(x, y), x, y) < 1e-7

    class Wrong(PCA):
        def inverse_transform(self, X):
            return 1.01 * super().inverse_transform(X)

    with pytest.raises(FarziError, match="cannot be inverted that exactly"):
        RidgeDistiller(features=Wrong(8)).fit(x, y)


@pytest.mark.parametrize("features", ["linear", "leaky-relu", "fourier"])
def test_real_mode_nears_real_samples_as_the_set_grows(data, features):
    x, y = data["x_train"].reshape(200, -1), data["y_train"]

    def distance(per_class, mode):
        points = RidgeDistiller(per_class, features=features, mode=mode).fit(x, y).X_
        return np.median(np.linalg.norm(points[:, None] - x, axis=-1).min(axis=1))

    assert distance(10, "real") < 1e-6 < distance(3, "real") < distance(3, "noise")


@pytest.mark.parametrize("alpha", [0, "auto"])
def test_features_that_repeat_or_are_fewer_than_the_classes(data, alpha):
    flat, y = data["x_train"].reshape(200, -1), data["y_train"]
    for x in (np.hstack([flat, flat[:, :3], 0 * flat[:, :1]]), flat[:, :2]):
        assert error_of(RidgeDistiller(2, alpha=alpha).fit(x, y), x, y) < 1e-7


def test_the_fast_operator_is_the_plain_one():
    random = np.random.default_rng(0)
    for shape in [(5, 9), (9, 5)]:
        for matrix in (random.normal(size=shape), np.ones(shape)):
            for alpha in (0, 0.3):
                wanted = algebra.plain_ridge_operator(matrix, alpha)
                np.testing.assert_allclose(
                    algebra.ridge_operator(matrix, alpha), wanted, atol=1e-10
                )


def test_fourier_features_estimate_the_gaussian_kernel(data):
    x = data["x_train"][:6]
    settings = FeatureSettings("fourier", width=8000, bandwidth=5.0)
    features = RidgeSet(x, x, 0, x, settings, 0).map_features(x)
    distances = np.square(x[:, None] - x).sum(axis=(2, 3))
    np.testing.assert_allclose(features @ features.T, np.exp(-distances / 50), atol=0.04)


def test_it_follows_scikit_learns_conventions():
    check_estimator(RidgeDistiller(), on_skip=None)


def run(*arguments):
    return CliRunner().invoke(app, ["ridge", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def file(data, tmp_path):
    np.savez(tmp_path / "in.npz", **data)
    return tmp_path / "in.npz"


@pytest.mark.parametrize("features", ["linear", "fourier"])
def test_the_commands_file_alone_gives_the_accuracy_that_it_reports(data, file, features):
    out = file.with_name("out")
    result = json.loads(
        run(file, "--per-class", 2, "--out", out, "--features", features, "--json").stdout
    )
    stored = RidgeSet.load(out)
    model = Ridge(stored.alpha, fit_intercept=False).fit(stored.map_features(stored.x), stored.y)
    guesses = stored.classes[model.predict(stored.map_features(data["x_test"])).argmax(axis=1)]
    accuracy = 100 * np.mean(guesses == data["y_test"])
    assert result["accuracy_distilled"] == result["accuracy_full"] == pytest.approx(accuracy)
    assert accuracy > 70
    assert result["weight_error"] < 1e-9


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"y_test": None}, [], "has no y_test"),
        ({"y_train": np.array([{}] * 200)}, [], "Save plain arrays"),
        ({"y_train": np.zeros(200)}, [], "one class"),
        ({"y_train": np.linspace(0, 1, 200)}, [], "must hold classes"),
        ({"y_train": np.arange(7)}, [], "each of the 200 rows"),
        ({"x_test": np.zeros((100, 3))}, [], "in x_test"),
        ({"x_train": np.full((200, 4, 5), np.nan)}, [], "x_train holds NaN"),
        ({}, ["--alpha", "big"], "--alpha big"),
        ({}, ["--alpha", "-1"], "alpha must be"),
        ({}, ["--per-class", 10**9], "would not fit"),
        ({}, ["--features", "conv", "--kernel", 9], "at least 9 wide"),
        ({}, ["--features", "fourier", "--width", 99], "labels-only"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(data, file, changes, options, message):
    np.savez(file, **{name: v for name, v in {**data, **changes}.items() if v is not None})
    result = run(file, "--out", file.with_name("out.npz"), *options)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert [*file.parent.iterdir()] == [file]


def test_a_stored_set_of_version_1_gives_its_model():
    stored = RidgeSet.load(Path(__file__).parents[1] / "formats" / "ridge-1.npz")
    fitted = weights(stored.map_features(stored.x), stored.y, stored.alpha)
    scores = stored.map_features(5 * np.eye(4)[:2]) @ fitted.T
    assert stored.classes[scores.argmax(axis=1)].tolist() == ["a", "b"]


def test_kip_nears_the_full_model(file):
    problem = Study.start(read_vectors(file), FeatureSettings("leaky-relu"), 1.0, 0).problem
    settings = Kip(steps=150, lr=0.05)
    steps = kip.kip_steps(problem, 1, settings, 0)
    errors = [
        algebra.relative_error(problem.refit(kip.labelled(problem, x, settings)), problem.weights)
        for x in (next(steps), deque(steps, 1)[0])
    ]
    assert errors[1] < errors[0] / 3


def test_mnist_at_one_point_a_class(public_data):
    vectors = read_vectors(public_data("mnist"))
    x, y = vectors.x_train[:10_000].reshape(10_000, -1), vectors.y_train[:10_000]
    model = RidgeDistiller().fit(x, y)
    full = Ridge(1.0, fit_intercept=False).fit(x, np.eye(10)[y]).coef_
    refitted = Ridge(0.0, fit_intercept=False).fit(model.X_, model.Y_).coef_
    assert algebra.relative_error(refitted, full) < 1e-6
    assert model.score(vectors.x_test.reshape(10_000, -1), vectors.y_test) > 0.83
