"""Trains RecBole's own SASRec on an export, and scores it on MovieLens-100k's test events.

    farzi export SUMMARY --out export.inter --rows 75000
    python examples/recbole_on_export.py export.inter runs/ml-100k/data/ingested

Run it in an environment of its own, with recbole==1.2.1, numpy<2 and pyarrow. It imports nothing of
Farzi. Like Farzi, it ranks the whole catalogue without each user's seen items.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.sequential_recommender.sasrec import SASRec
from recbole.trainer import Trainer
from recbole.utils import init_seed

CONTEXT = 25
SETTINGS = {
    "benchmark_filename": ["train", "valid", "test"],
    "USER_ID_FIELD": "session_id",
    "alias_of_item_id": ["item_id_list"],
    "load_col": None,
    "MAX_ITEM_LIST_LENGTH": CONTEXT,
    "train_neg_sample_args": None,
    "hidden_size": 32,
    "inner_size": 32,
    "n_layers": 1,
    "n_heads": 1,
    "hidden_dropout_prob": 0.1,
    "attn_dropout_prob": 0.0,
    "learning_rate": 0.01,
    "train_batch_size": 512,
    "epochs": 4,
    "use_gpu": False,
}


def main(export: Path, ingested: Path) -> None:
    """Train RecBole's SASRec on an export, and print its test scores."""
    ids = pq.read_table(ingested / "vocabulary.parquet")["id"].to_pylist()
    users = [
        [ids[token] for token in tokens]
        for tokens in pq.read_table(ingested / "sequences.parquet")["tokens"].to_pylist()
    ]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # RecBole writes its logs to the current folder.
        Path("summary").mkdir()
        shutil.copy(export, "summary/summary.train.inter")
        # RecBole wants two more parts. These only name every item, so that all are ranked.
        header = export.read_text().partition("\n")[0]
        for part in ("valid", "test"):
            rows = (f"{part}{number}\t{item}\t{item}" for number, item in enumerate(ids))
            Path(f"summary/summary.{part}.inter").write_text("\n".join([header, *rows]) + "\n")
        config = Config("SASRec", "summary", config_dict={**SETTINGS, "data_path": "."})
        init_seed(0, reproducibility=True)
        dataset = create_dataset(config)
        training, _, _ = data_preparation(config, dataset)
        model = SASRec(config, training.dataset)
        Trainer(config, model).fit(training, saved=False, verbose=False)

    gains = []
    for user in users:
        *history, target = dataset.token2id("item_id", user).tolist()
        recent = torch.tensor([history[-CONTEXT:]])
        batch = {"item_id_list": recent, "item_length": torch.tensor([recent.shape[1]])}
        scores = model.eval().full_sort_predict(batch)[0].detach()
        scores[[0, *history]] = -torch.inf
        rank = (scores >= scores[target]).sum()
        gains.append(float((rank <= 100) / torch.log2(rank + 1)))
    print(json.dumps({"rows": len(training.dataset), "ndcg_at_100": 100 * sum(gains) / len(gains)}))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:3]))
