"""The async SDK. Its public names are in `evrun`."""
