"""The training loop and its components: batches, optimizers, LoRA, FSDP and memory estimates."""
