"""Where large tensors get their memory."""
