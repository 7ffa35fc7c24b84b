"""Files, checkpoints, progress and printing, with no physics."""
