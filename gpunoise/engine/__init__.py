"""What every method runs on: any input as tiles, one scan of it, and an executor over the tiles."""
