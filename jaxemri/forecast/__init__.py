"""What a detector could measure of a source."""
