"""What any long computation needs: jobs, snapshots, a cache, files, devices and progress."""
