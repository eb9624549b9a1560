"""The daemon: gRPC servicers, sessions and the server that hosts them."""
