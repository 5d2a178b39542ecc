"""Training of the target model and its retain-only model."""
