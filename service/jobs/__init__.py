"""Jobs. The tables say what is to be done, and DBOS hands each task to one worker of its device model."""
