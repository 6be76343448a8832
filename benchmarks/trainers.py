"""RePlay's and RecTools' SASRec, trained on a summary as the manual says, and by their own means.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.trainers

Run `benchmarks.served` first, and this in an environment that has both libraries. Their own
trainings stop at the epoch that does best on the day before.
"""

import contextlib
import copy
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from benchmarks.next_day import LENGTH, SUMMARY, examples, ndcg, padded, visits
from farzi.runtime.files import write_json

_GUIDE = Path(__file__).parents[1] / "docs" / "other-trainers.md"
_EPOCHS, _VISITS, _RATE, _DROPOUT = 5, 128, 0.005, 0.2
Serve = Callable[[Any, list[list[int]]], Tensor]


def followed(block: int) -> dict[str, Any]:
    """Run the guide's opening and one library's code, and return the names that those define."""
    blocks, names = re.findall(r"```python\n(.*?)```", _GUIDE.read_text(), re.S), dict[str, Any]()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copy(SUMMARY, "summary.safetensors")
        exec(blocks[0] + blocks[block], names)
    return names


def compared(taught: Any, epochs: Iterator[Any], serve: Serve, numbering: Any) -> list[float]:
    """Return the next day's score of the summary's model, and of the best of `epochs`."""
    checks, test = examples(visits(0, numbering))[::8], examples(visits(2, numbering))
    models = (copy.deepcopy(model) for model in islice(epochs, _EPOCHS))
    best = max(models, key=lambda model: ndcg(partial(serve, model), checks))
    return [ndcg(partial(serve, model), test) for model in (taught, best)]


def replay() -> list[float]:
    """Compare RePlay's two trainings."""
    names = followed(1)
    numbering = names["numbering"]
    pad = names["items"]
    schema = names["TensorSchema"](names["item"])

    def serve(model: Any, histories: list[list[int]]) -> Tensor:
        rows = padded(histories, pad, True)
        scores: Tensor = model.eval()({"item_id": rows}, rows != pad)["logits"]
        return scores

    def epochs() -> Iterator[Any]:
        model = names["SasRec"].from_params(schema, 64, 1, 1, LENGTH, _DROPOUT)
        optimizer = torch.optim.Adam(model.parameters(), _RATE, (0.9, 0.98))
        log: Any = [visit[-LENGTH - 1 :] for visit in visits(1, numbering)]
        while True:
            for some in DataLoader(log, _VISITS, shuffle=True, collate_fn=list):
                rows = padded(some, pad, True, max(map(len, some)))  # It masks its padding.
                inputs, used = rows[:, :-1], rows[:, :-1] != pad
                labels = {
                    "positive_labels": rows[:, 1:, None],
                    "target_padding_mask": used[..., None],
                }
                optimizer.zero_grad()
                model.train()({"item_id": inputs}, used, **labels)["loss"].backward()
                optimizer.step()
            yield model

    return compared(names["model"], epochs(), serve, numbering)


def rectools() -> list[float]:
    """Compare RecTools' two trainings."""
    names = followed(2)
    numbering = {item: number + 1 for item, number in names["numbering"].items()}
    log = enumerate(visits(1, numbering))
    table = pd.DataFrame(
        [(user, x) for user, visit in log for x in visit], columns=["user_id", "item_id"]
    )
    dataset = names["Dataset"].construct(table.assign(weight=1, datetime=range(len(table))))

    def serve(pair: Any, histories: list[list[int]]) -> Tensor:
        model, numbers = pair
        table = model.eval().item_model.get_all_embeddings()
        rows = numbers[padded(histories, 0, True)]
        scores: Tensor = model.encode_sessions({"x": rows}, table)[:, -1] @ table[numbers].T
        return scores.index_fill(1, torch.tensor(0), -torch.inf)

    def epochs() -> Iterator[Any]:
        own = names["SASRecModel"](1, 1, 64, _DROPOUT, LENGTH, lr=_RATE, batch_size=_VISITS)
        while True:
            own.fit_partial(dataset, 1, 1)
            known = own.data_preparator.item_id_map.to_internal
            numbers = [
                known.loc[number] if number in known.index else 0
                for number in range(1, len(numbering) + 1)
            ]
            yield own.torch_model, torch.tensor([0, *numbers])

    taught = names["model"].torch_model, torch.arange(len(numbering) + 1)
    return compared(taught, epochs(), serve, numbering)


if __name__ == "__main__":
    torch.manual_seed(0)
    record = {"replay": replay(), "rectools": rectools()}
    write_json(Path(__file__).with_name("results") / "served" / "trainers.json", record)
