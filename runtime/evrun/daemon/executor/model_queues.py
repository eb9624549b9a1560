"""The queues of a device that runs different models side by side."""

from collections.abc import Callable
from dataclasses import dataclass, field

from evkernels.plan import Step, Target
from evrun.daemon.devices.capabilities import Capabilities
from evrun.daemon.devices.device import Processor
from evrun.daemon.executor.queue import DeviceQueue


@dataclass(eq=False)
class ModelQueues:
    """Each model has a fair queue of its own, so a slow or hung one holds up no other."""

    target: Target
    device: Processor
    capabilities: Capabilities
    emulated: bool
    _new_queue: Callable[[], DeviceQueue]
    by_name: dict[str, DeviceQueue] = field(default_factory=dict)

    def queue_for(self, step: Step) -> DeviceQueue:
        assert step.model
        if step.model.name not in self.by_name:
            self.by_name[step.model.name] = self._new_queue()
        return self.by_name[step.model.name]

    @property
    def busy(self) -> bool:
        return any(queue.busy for queue in self.by_name.values())

    @property
    def queued_jobs(self) -> int:
        return sum(queue.queued_jobs for queue in self.by_name.values())

    @property
    def device_seconds(self) -> float:
        return sum(queue.device_seconds for queue in self.by_name.values())
