"""The errors that remapgpu raises on purpose. Each message names the cause and the cure."""


class RemapError(ValueError):
    """The data, the target or an option can't be used as given."""


class GridError(RemapError):
    """The source grid can't be found or recognised."""


class TooLargeError(RemapError, MemoryError):
    """The job is past a size limit, and was refused before anything was allocated."""


class BackendError(RemapError, RuntimeError):
    """The backend that was asked for can't run here."""
