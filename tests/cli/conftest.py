from tests.processes import foldin, machine

__all__ = ["foldin", "machine"]
