"""From settings to data and to models. A language model brings its own of each."""
