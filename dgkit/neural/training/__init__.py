"""Parts of the training loop: reading samples, batches, optimizers and checkpoints."""
