"""aiokafka's slower decoder, made to accept a header name that is not UTF-8. Brokers let any producer send one."""

from typing import Any

from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy


class _Forgiving(bytearray):
    """Bytes whose slices always decode. The decoder turns nothing else into text than header names."""

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        return _Forgiving(part) if isinstance(index, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _Batch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def __iter__(self) -> "_Batch":
        super().__iter__()
        self._buffer: bytearray = _Forgiving(self._buffer)
        return self


class LenientBatches(_MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> Any:
        raw = self._next_slice
        strict = super().next_batch()
        # The older formats have no headers.
        return _Batch(raw) if raw[self.MAGIC_OFFSET] >= 2 else strict
