"""Getting a summary into other people's training code."""
