"""`sandhost image`: makes and manages the microvm backend's images."""
