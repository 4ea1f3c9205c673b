"""Running a model: the executor, its contexts, and the faces that users call."""
