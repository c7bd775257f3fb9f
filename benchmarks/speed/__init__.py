"""Speed and memory beside plain PyTorch, Ludwig, Flair and Hugging Face's Trainer."""
