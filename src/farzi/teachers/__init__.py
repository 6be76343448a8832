"""What is learnt from real events: the teachers, and the items' statistics."""
