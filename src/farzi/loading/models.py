"""Finding the model that the settings name."""

from pathlib import Path

from farzi.config.sections import ModelEntry
from farzi.jobs.environment import Environment
from farzi.models.architecture import is_pretrained
from farzi.models.factory import ModelFactory
from farzi.models.numbering import read_numbering


def load_model(env: Environment, entry: ModelEntry, context: int) -> ModelFactory:
    """Find a model and try it on a tiny batch, for rows of up to `context` events."""
    vocabulary, numbering = env.dataset.corpus.vocabulary, entry.numbering
    if is_pretrained(entry.name):
        from farzi.language.model import LanguageModel

        return LanguageModel.load(entry.architecture, vocabulary, context, env.device)
    if isinstance(numbering, str | Path):
        numbering = read_numbering(Path(numbering).expanduser())
    return ModelFactory.of(
        entry.architecture, vocabulary, context, numbering, env.device, entry.module, entry.layout
    )
