"""All that concerns a pretrained language model, named `hf:NAME`."""
