"""A storage that is too large to copy on its device. Configs run on it, and what they change is put back."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import torch

PAGE_BYTES = 2**14
CHUNK_PAGES = 2**11
# Below this, the means of lending would take as much memory as a copy.
MIN_BYTES = 2**28


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = [1024 * _number("/proc/meminfo", r"MemAvailable:\s*(\d+)")]
    if limit := _number("/sys/fs/cgroup/memory.max", r"(\d+)"):
        free.append(limit - _number("/sys/fs/cgroup/memory.stat", r"\banon (\d+)"))
    return min(free)


def _number(file: str, pattern: str) -> int:
    with suppress(OSError):
        if found := re.search(pattern, Path(file).read_text()):
            return int(found[1])
    return 0


class Loan:
    """The host keeps the contents, but for chunks of zeros. A checksum of each page shows which have changed,
    and those are kept on the device too. The bytes after the last whole page always count as changed."""

    def __init__(self, raw: torch.Tensor) -> None:
        whole = len(raw) - len(raw) % PAGE_BYTES
        self._pages, self._tail = raw[:whole].view(-1, PAGE_BYTES), raw[whole:]
        self._chunks = self._pages.split(CHUNK_PAGES)
        held = [bool(chunk.view(torch.int32).count_nonzero()) for chunk in self._chunks]
        if sum(held) * CHUNK_PAGES * PAGE_BYTES > free_bytes(torch.device("cpu")) // 2:
            raise torch.OutOfMemoryError("the host has no room for the storage either")
        self._backup = [
            x.to("cpu", copy=True) if y else None for x, y in zip(self._chunks, held, strict=True)
        ]
        weights = torch.randint(2**62, (PAGE_BYTES // 4,), generator=torch.Generator(), device="cpu")
        self._weights = (weights | 1).to(raw.device)
        self._scratch = raw.new_empty((CHUNK_PAGES, PAGE_BYTES // 4), dtype=torch.int64)
        self._sums = torch.cat(list(self._checksums()))
        self._touched = raw.new_empty(0, dtype=torch.int64)
        self._saved, self._saved_tail = self._pages[:0].clone(), self._tail.clone()

    def current(self) -> torch.Tensor:
        """The bytes of every page that has ever changed. Those that change later are added at the end."""
        self.scan()
        return torch.cat([self._tail, self._pages[self._touched].flatten()])

    def original(self) -> torch.Tensor:
        return torch.cat([self._saved_tail, self._saved.flatten()])

    def scan(self) -> None:
        changed = torch.cat(list(self._checksums())) != self._sums
        changed[self._touched] = False
        if pages := changed.nonzero().flatten().tolist():
            if (len(pages) + len(self._saved)) * PAGE_BYTES > free_bytes(self._pages.device) // 8:
                raise torch.OutOfMemoryError("too much of the storage changes")
            saved = torch.cat([self._saved, self._saved.new_empty((len(pages), PAGE_BYTES))])
            saved[len(self._saved) :] = torch.stack([self._backed_up(page) for page in pages])
            self._saved, self._touched = saved, torch.cat([self._touched, self._touched.new_tensor(pages)])

    def restore(self) -> None:
        """The pages that a `scan` has found."""
        self._pages.index_copy_(0, self._touched, self._saved)
        self._tail.copy_(self._saved_tail)

    def close(self) -> None:
        """Restores every page, and needs next to no free memory for it."""
        self.restore()
        found = zip(self._chunks, self._backup, self._checksums(), self._sums.split(CHUNK_PAGES), strict=True)
        for chunk, backup, now, before in found:
            if not torch.equal(now, before):
                chunk.copy_(self._saved_tail.new_zeros(()) if backup is None else backup)

    def _backed_up(self, page: int) -> torch.Tensor:
        backup = self._backup[page // CHUNK_PAGES]
        if backup is None:
            return torch.zeros(PAGE_BYTES, dtype=torch.uint8, device="cpu")
        return backup[page % CHUNK_PAGES]

    def _checksums(self) -> Iterator[torch.Tensor]:
        for chunk in self._chunks:
            yield self._scratch[: len(chunk)].copy_(chunk.view(torch.int32)).mul_(self._weights).sum(1)
