"""The files of a checkpoint: their format, writing them safely, and reading those of earlier releases."""
