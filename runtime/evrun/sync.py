"""The SDK's blocking twin, for scripts and notebooks: the same methods, without `await`."""

from evrun.client.blocking import Buffer, Client, DeviceTensor, Job, Plan, connect, local

__all__ = ["Buffer", "Client", "DeviceTensor", "Job", "Plan", "connect", "local"]
