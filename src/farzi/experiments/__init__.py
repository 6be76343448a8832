"""The work that every way in shares: teachers, summaries, students and the verdict."""
