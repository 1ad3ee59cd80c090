"""What can go wrong between Python and the device."""


class NpuError(RuntimeError):
    """A call into the Ascend runtime failed, or a kernel did.

    `code` is the runtime's status, or None where cannops itself refused.

    >>> try:
    ...     device.empty(2**50, "uint8")
    ... except npu.NpuError as error:
    ...     error.code
    207001
    """

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class NpuUnavailable(NpuError):
    """There is no runtime, device or kernel for the work, and nothing has been launched.

    >>> try:
    ...     npu.Device(99)
    ... except npu.NpuUnavailable as error:
    ...     print(error)
    there is no NPU 99: the runtime sees 2
    """
