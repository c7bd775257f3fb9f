"""An LLM as the teacher of a small model."""
