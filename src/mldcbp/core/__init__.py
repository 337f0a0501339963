"""Images and regions, tiles and threads, and safe writing."""
