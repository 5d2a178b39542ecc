"""Infrastructure that every package uses: errors, caches, hashing, files, validation and processes."""
