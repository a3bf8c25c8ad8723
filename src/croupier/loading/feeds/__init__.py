"""The feeds, which say where the rows of each epoch come from: random-access data, windows of blocks, or a stream."""
