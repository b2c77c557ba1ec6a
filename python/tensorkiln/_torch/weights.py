"""Notices when tensors change of which an engine holds a copy.

A tensor's version counter misses a write through `.data`, which is how adapters are merged and
averages are kept. So its storage is marked copy-on-write instead. With no second owner nothing is
ever copied, but PyTorch clears the mark whenever it hands out a pointer that could write. Some
operators take one only to read, so a digest then tells whether the values did change.
"""

import hashlib
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from tensorkiln._torch.marks import Marks, is_marked

address_of = torch._C._data_address  # Of the storage. `data_ptr` would clear the mark.

_digests: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()  # By storage.
_epoch = 0  # Counts new digests, since one watcher's new mark hides a change from the others.


def can_watch(tensor: Any) -> bool:
    """Not if the memory is someone else's, as NumPy's, a mapped file's and shared memory are."""
    if not is_marked(tensor):
        try:
            torch._lazy_clone(tensor.detach())
        except RuntimeError:
            return False
        tensor.data_ptr()  # A mark must not vouch for an older digest.
    return True


def _fingerprint(tensor: Any) -> tuple[bytes, int] | None:
    global _epoch
    storage = tensor.untyped_storage()
    if not is_marked(tensor) or storage not in _digests:
        if not can_watch(tensor):
            return None
        whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        digest = hashlib.sha256()
        for part in whole.split(1 << 26):
            digest.update(part.to("cpu", copy=True).numpy())
        if _digests.get(storage) != digest.digest():
            _digests[storage] = digest.digest()
            _epoch += 1
        torch._lazy_clone(whole)
    return _digests[storage], tensor.storage_offset()


class Snapshot:
    """The values of some tensors at one time. Dynamo's guards see to their shapes and types."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._fingerprints = list(map(_fingerprint, tensors))
        self._locate(tensors)

    def changed(self, tensors: Sequence[Any]) -> list[int]:
        """The positions of those that now hold other values. They are the same objects."""
        if (
            self._epoch == _epoch
            and self._marks.are_intact()
            and all(tensors[i].storage_offset() == offset for i, offset in self._parts)
        ):
            return []
        now = map(_fingerprint, tensors)
        changed = [i for i, each in enumerate(now) if not each or each != self._fingerprints[i]]
        if not changed:
            self._locate(tensors)
        return changed

    def _locate(self, tensors: Sequence[Any]) -> None:
        self._epoch = _epoch
        self._marks = Marks(tensors)
        self._parts = [
            (i, tensor.storage_offset())
            for i, tensor in enumerate(tensors)
            if tensor.nbytes != tensor.untyped_storage().nbytes()
        ]
