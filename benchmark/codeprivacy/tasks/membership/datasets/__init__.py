"""The data of membership tasks: the controlled corpus, a user's files, and the paper's data sets."""
