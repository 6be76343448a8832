"""An ordinary SASRec as it is served, after training on a summary and on the day's whole log.

    FARZI_TEST_DATA=FOLDER python -m benchmarks.served

The rival has a loop of its own. Its settings are the best of three on the day before.
"""

from functools import partial

import torch
from torch import Tensor, nn

import farzi
from benchmarks.logs import YOOCHOOSE_DAY
from benchmarks.machine import RESULTS
from benchmarks.next_day import LENGTH, day, examples, ndcg, padded, visits
from farzi.runtime.files import write_json

_WIDTH, _STEPS, _VISITS = 64, 2000, 400
_SETTINGS = [(0.01, 0.1, 0.2), (0.005, 0.3, 0.4), (0.02, 0.05, 0.3)]  # rate, decay and dropout


class SASRec(nn.Module):
    """Its positions are absolute, with PyTorch's default initialisation. Token 0 is padding."""

    def __init__(self, tokens: int, dropout: float = 0.2) -> None:
        super().__init__()
        self.items = nn.Embedding(tokens, _WIDTH, padding_idx=0)
        nn.init.normal_(self.items.weight, std=0.1)
        self.positions, self.norm = nn.Embedding(LENGTH, _WIDTH), nn.LayerNorm(_WIDTH)
        self.dropout = nn.Dropout(dropout)
        options = {"batch_first": True, "norm_first": True}
        self.block = nn.TransformerEncoderLayer(_WIDTH, 1, _WIDTH, dropout, **options)  # type: ignore[arg-type]

    def states(self, rows: Tensor) -> Tensor:
        places = torch.arange(rows.shape[1])
        inputs = self.dropout(self.items(rows) + self.positions(places))
        states: Tensor = self.norm(self.block(inputs, places[:, None] < places))
        return states

    def forward(self, rows: Tensor) -> Tensor:
        return self.states(rows) @ self.items.weight.T

    def serve(self, histories: list[list[int]], left: bool) -> Tensor:
        ends = [LENGTH - 1 if left else len(history) - 1 for history in histories]
        states = self.eval().states(padded(histories, 0, left))[range(len(ends)), ends]
        return (states @ self.items.weight.T).index_fill(1, torch.tensor(0), -torch.inf)


def rival(log: list[list[int]], tokens: int, left: bool, settings: tuple[float, ...]) -> SASRec:
    """Train on every click, with rows padded as they are served."""
    torch.manual_seed(0)
    log = [visit[-LENGTH - 1 :] for visit in log]
    rows, lengths = padded(log, 0, left, LENGTH + 1), torch.tensor([*map(len, log)])
    model = SASRec(tokens, settings[2])
    optimizer = torch.optim.AdamW(model.parameters(), settings[0], weight_decay=settings[1])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, _STEPS)
    for _ in range(_STEPS):
        chosen, states, targets = torch.randint(len(rows), (_VISITS,)), [], []
        for group in chosen[lengths[chosen].argsort()].split([300, 80, 20]):
            own = rows[group] if left else rows[group, : lengths[group].max()]
            used = (own[:, :-1] > 0) & (own[:, 1:] > 0)
            states.append(model.states(own[:, :-1])[used])
            targets.append(own[:, 1:][used])
        optimizer.zero_grad()
        logits = torch.cat(states) @ model.items.weight.T
        nn.functional.cross_entropy(logits, torch.cat(targets)).backward()
        optimizer.step()
        schedule.step()
    return model


def main() -> None:
    """Record each student beside its rival, and the share that `evaluate` gives."""
    summary = farzi.load_summary(YOOCHOOSE_DAY.summary("yoochoose-day", split="auto")[0])
    numbering = {str(item): number for number, item in enumerate(summary.vocabulary, 1)}
    before, log, after = (visits(number, numbering) for number in range(3))
    tokens, every, long = len(numbering) + 1, examples(after), examples(after, 11)
    tried = {each: rival(log, tokens, False, each) for each in _SETTINGS}
    checks = examples(before)[::8]
    best = max(tried, key=lambda each: ndcg(partial(tried[each].serve, left=False), checks))
    torch.manual_seed(0)
    models = {"rival": rival(log, tokens, True, best), "rival from the first": tried[best]}
    for name, said in {"declared": ("left", LENGTH), "undeclared": (None, None)}.items():
        models[name] = SASRec(tokens)
        farzi.train(models[name], summary, numbering, padding=said[0], length=said[1])  # type: ignore[arg-type]

    def score(name: str, left: bool) -> float:
        return ndcg(partial(models[name].serve, left=left), every if left else long)

    own = score("rival", True)
    record = {name: [score(name, True), own] for name in ("declared", "undeclared")}
    record["long"] = [score("undeclared", False), score("rival from the first", False)]
    verdict = farzi.evaluate(
        summary, day(1), student=SASRec, numbering=numbering, metric="ndcg_at_20"
    )
    record["verdict"] = [verdict[key]["ndcg_at_20"] for key in ("metrics", "full_data")]
    write_json(RESULTS / "served" / "sasrec.json", record)


if __name__ == "__main__":
    main()
