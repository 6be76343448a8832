"""The `farzi` command."""
