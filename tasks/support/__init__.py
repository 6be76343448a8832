"""What the stages share: settings, workspaces, tracking and servers."""
