"""Generate sequences with mostlyai-engine. It runs in that library's own environment.

python benchmarks/generator.py EVENTS.parquet OUT.parquet MINUTES
"""

import sys
import tempfile

import pandas as pd
from mostlyai import engine

_TIMES_THE_USERS, _WINDOW = 4, 50

if __name__ == "__main__":
    events, out, minutes = sys.argv[1:]
    table = pd.read_parquet(events)
    with tempfile.TemporaryDirectory() as folder:
        kinds = {"item": "TABULAR_CATEGORICAL"}
        engine.split(table, tgt_context_key="user", tgt_encoding_types=kinds, workspace_dir=folder)
        engine.analyze(value_protection=False, workspace_dir=folder)  # Or rare items are hidden.
        engine.encode(workspace_dir=folder)
        limits = {"max_training_time": float(minutes), "max_sequence_window": _WINDOW}
        engine.train(**limits, max_epochs=1000, workspace_dir=folder)
        engine.generate(sample_size=_TIMES_THE_USERS * table.user.nunique(), workspace_dir=folder)
        pd.read_parquet(f"{folder}/SyntheticData").to_parquet(out)
