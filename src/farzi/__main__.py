"""`python -m farzi`."""

from farzi.cli.main import app

app(prog_name="farzi")
