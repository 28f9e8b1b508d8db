"""The exceptions, under ONNX Runtime's names. Pumice raises only some of them."""

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Error",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Error(Exception):
    """Any of the others."""


class Fail(Error):
    """The model is wrong or unsupported, a run failed or was stopped, or memory ran out."""


class InvalidArgument(Error):
    """An input or an option has the wrong name, type, shape or value."""


class NoSuchFile(Error):
    """A file could not be read or written."""


class InvalidProtobuf(Error):
    """The file is not a model, or is cut short."""


class NotImplemented(Error):
    """Pumice lacks that part of ONNX Runtime's interface."""


class EPFail(Error):
    """The GPU cannot be opened, has failed, or is lost."""


class ModelLoadCanceled(Error):
    """The options' flag stopped the load."""


class RuntimeException(Error):
    """There is a bug in Pumice."""


class DeviceReset(Error):
    """Never raised."""


class EngineError(Error):
    """Never raised."""


class InvalidGraph(Error):
    """Never raised."""


class ModelLoaded(Error):
    """Never raised."""


class ModelRequiresCompilation(Error):
    """Never raised."""


class NoModel(Error):
    """Never raised."""


class NotFound(Error):
    """Never raised."""
