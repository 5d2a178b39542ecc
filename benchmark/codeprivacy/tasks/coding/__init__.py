"""Pass@k: problems, prompts, code extraction and grading."""
