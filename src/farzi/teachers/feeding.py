"""Finding out how a teacher that the user trained was fed, where that was not said."""

from farzi.errors import require
from farzi.jobs.environment import Environment
from farzi.models.factory import ModelFactory
from farzi.models.layout import Layout
from farzi.models.padding import ASK
from farzi.scoring.evaluator import Evaluator
from farzi.scoring.metrics import Scores
from farzi.scoring.rules import beats_popularity

_TARGETS, _CLEAR_NATS = 500, 0.02
_USUAL_LENGTHS = (10, 20, 25, 30, 32, 40, 50, 64, 100, 128, 200, 256)


def as_it_was_fed(env: Environment, teacher: ModelFactory, context: int) -> ModelFactory:
    """Return the teacher padded on the left, if it clearly predicts validation events better so.

    If it does best at a length short of its limit, the true one may be another, so that is asked.
    """
    padding, most, pad, *_ = teacher.abilities.layout
    if padding or pad is None or not most or not teacher.fixed_weights:
        return teacher
    sample = Evaluator(env.dataset, "validation", env.masked, env.device, _TARGETS)

    def scores(model: ModelFactory) -> Scores:
        return sample.score(model.build(context, 0, env.device))

    lengths = [*(length for length in _USUAL_LENGTHS if length < most), most]
    padded = {length: teacher.fed(Layout("left", length, pad, True)) for length in lengths}
    found = {length: scores(model) for length, model in padded.items()}
    losses = {length: each.value("cross_entropy") for length, each in found.items()}
    best, plain = min(losses, key=losses.__getitem__), scores(teacher)
    gain = plain.value("cross_entropy") - losses[best]
    clear = gain > max(_CLEAR_NATS, plain.margin(found[best], "cross_entropy"))
    if not (clear and beats_popularity(found[best], sample)):
        return teacher
    require(
        losses[most] - losses[best] < _CLEAR_NATS,
        f"The teacher {teacher.name} predicts better when it is padded on the left, as to {best}, "
        f"but Farzi cannot tell how it was trained. {ASK}",
    )
    return padded[most]
