"""Runs one stage in the current workspace: `python -m farzi.tasks STAGE`."""

from farzi.tasks.stages import main

if __name__ == "__main__":
    main()
