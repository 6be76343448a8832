"""The choice of the summary that a report leads with."""

import pandas as pd
import pytest

from farzi.report.answer import choose_summary

VALIDATION = pd.DataFrame(
    [
        ("sample", None, 10, 10, 1.5),
        ("small", "labelled", 100, 900, 0.8),
        ("brief", "labelled", 500, 100, 0.9),
        ("long", "labelled", 500, 900, 0.96),
        ("long, refined", "labelled", 500, 900, 0.97),
        ("large", "labelled", 2000, 100, 0.99),
    ],
    columns=["name", "form", "events", "cost", "share"],
)


@pytest.mark.parametrize(
    ("share", "name"),
    [(0.8, "small"), (0.85, "brief"), (0.95, "long, refined"), (0.98, "large"), (1.1, "large")],
)
def test_the_smallest_that_is_good_enough_leads_then_the_cheapest_then_the_best(share, name):
    assert choose_summary(VALIDATION, share)["name"] == name
