"""The folder that `warptune run` puts on PYTHONPATH, so that it reaches child processes too."""
