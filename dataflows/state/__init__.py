"""What a live run keeps on disk, so that it can go on after a stop or a crash."""
