"""The rule that bounds what one session has in flight. Both ends apply it."""

from dataclasses import dataclass

from evrun.errors import ResourceExhausted


@dataclass(slots=True)
class Credits:
    commands: int
    nbytes: int
    largest_command: int
    commands_held: int = 0
    bytes_held: int = 0

    def allow(self, nbytes: int) -> bool:
        """Whether a command may go now. Raises if it never could."""
        if nbytes > self.largest_command:
            raise ResourceExhausted(
                f"session_memory_bytes: one command moves {nbytes} bytes; the limit is "
                f"{self.largest_command}"
            )
        fits = not nbytes or not self.bytes_held or self.bytes_held + nbytes <= self.nbytes
        return fits and self.commands_held < self.commands

    def take(self, nbytes: int) -> None:
        self.commands_held += 1
        self.bytes_held += nbytes

    def give_back(self, nbytes: int) -> None:
        self.commands_held -= 1
        self.bytes_held -= nbytes
