"""Reading logs and text as people save them."""
