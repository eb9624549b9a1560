"""One client's commands, buffers and plans, whichever transport carries them."""
