"""What acts on the records of the loop. Each passes a record on once it has dealt with it."""
