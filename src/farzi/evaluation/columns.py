"""The columns of the results table."""

GROUP = ["method", "size", "teacher", "variant", "student_settings"]
"""Runs that agree in these columns differ only in their seeds."""

COLUMNS = {
    **dict.fromkeys(["dataset", "method", "size", "teacher", "student"], "string"),
    "seed": "Int64",
    "metric": "string",
    "value": "float64",
    **dict.fromkeys(["part", "stopping", "split"], "string"),
    "masked": "boolean",
    **dict.fromkeys(
        ["form", "variant", "precision", "student_settings", "inner_optimizer"], "string"
    ),
    **dict.fromkeys(["rank", "student_width", "student_parameters", "teacher_count"], "Int64"),
    **dict.fromkeys(["distill_seed", "outer_steps", "inner_steps", "student_steps"], "Int64"),
    **dict.fromkeys(["sequences", "events", "bytes"], "Int64"),
    **dict.fromkeys(
        ["student_lr", "student_seconds", "teacher_seconds", "distill_seconds"], "float64"
    ),
    **dict.fromkeys(["name", "settings_hash"], "string"),
}
"""Of `results.csv`, in order, with their types."""
