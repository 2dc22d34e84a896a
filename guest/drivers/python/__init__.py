"""The Python driver. The guest embeds these files, and `boot` compiles each when it is needed."""
