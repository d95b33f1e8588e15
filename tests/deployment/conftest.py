from tests.processes import machine

__all__ = ["machine"]
