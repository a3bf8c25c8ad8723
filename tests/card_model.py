"""A model of CUDA cards, streams and events over CPU tensors. It always finds races that a card shows only sometimes.

Each stream has a clock: how far every stream is known to have come before its next work starts. Two faults are found.
A stream uses a tensor whose last write it has not waited for. Or a tensor is freed after a use on a stream that was not
recorded, so that torch's allocator could give its memory out again too early.
"""

import contextlib
import threading
import weakref
from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from croupier.loading import cuda as transfers
from croupier.rows import cuda, torch_internals
from croupier.runtime.pool import Task

READING_BACK = {"tolist", "item", "cpu", "__bool__", "__int__", "__index__"}


class Event:
    def __init__(self, model, clock):
        self.model, self.clock = model, clock.copy()

    def synchronize(self):
        with self.model.lock:
            self.model.finished |= self.clock


class Stream:
    def __init__(self, model, device):
        self.model, self.device, self.clock, self.cuda_stream = model, device, Counter(), id(self)

    def record_event(self):
        with self.model.lock:
            return Event(self.model, self.clock)

    def wait_event(self, event):
        with self.model.lock:
            self.clock |= event.clock


class Allocation:
    def __init__(self, storage, stream):
        self.storage, self.size, self.device = weakref.ref(storage), storage.nbytes(), stream.device
        self.safe, self.uses, self.write = {stream}, Counter(), Counter()
        self.is_kept = False  # Whether its owner keeps it until all work on it is done.


def allocation_of(tensor):
    return getattr(tensor.untyped_storage(), "allocation", None)


class Current(threading.local):
    card = 0

    def __init__(self):
        self.streams = {}


class Cards(TorchFunctionMode):
    """While this is entered, torch seems to have four cards, and Triton seems to be missing."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.lock, self.current, self.finished = threading.RLock(), Current(), Counter()
        self.defaults = [Stream(self, torch.device("cuda", card)) for card in range(4)]
        self.allocations, self.early, self.waits = [], [], 0
        stand_ins = {
            "is_available": lambda: True,
            "is_initialized": lambda: True,
            "current_device": lambda: self.current.card,
            "set_device": lambda where: setattr(self.current, "card", self.device_of(where).index),
            "Stream": lambda where=None: Stream(self, self.device_of(where)),
            "set_stream": lambda stream: self.current.streams.update({stream.device: stream}),
            **{name: getattr(self, name) for name in ("current_stream", "stream", "device", "synchronize")},
        }
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(torch.cuda, name, stand_in)
        monkeypatch.setattr(
            torch.Tensor, "record_stream", lambda tensor, stream: allocation_of(tensor).safe.add(stream)
        )
        monkeypatch.setattr(torch_internals, "current_stream_handle", lambda card: id(self.current_stream(card)))
        monkeypatch.setattr(cuda, "_without_triton", {stream.device for stream in self.defaults})
        transfers._side_stream.cache_clear()
        run, owner = Task.run, threading.get_ident()

        def run_in_the_model(*arguments):  # A mode holds for one thread.
            with contextlib.nullcontext() if threading.get_ident() == owner else self:
                return run(*arguments)

        monkeypatch.setattr(Task, "run", run_in_the_model)

    def device_of(self, where):
        card = where if where is None or isinstance(where, int) else torch.device(where).index
        return torch.device("cuda", self.current.card if card is None else card)

    def current_stream(self, where=None):
        device = self.device_of(where)
        return self.current.streams.get(device, self.defaults[device.index])

    @contextlib.contextmanager
    def stream(self, stream):
        outer, self.current.streams[stream.device] = self.current_stream(stream.device), stream
        try:
            yield
        finally:
            self.current.streams[stream.device] = outer

    @contextlib.contextmanager
    def device(self, where):
        outer, self.current.card = self.current.card, self.device_of(where).index
        try:
            yield
        finally:
            self.current.card = outer

    def synchronize(self):
        with self.lock:
            for allocation in self.allocations:
                self.finished |= allocation.uses

    def faults(self):
        freed = [allocation for allocation in self.allocations if not allocation.is_kept]
        unrecorded = any(allocation.uses.keys() - allocation.safe for allocation in freed)
        return {fault for fault, found in (("no wait", self.early), ("not recorded", unrecorded)) if found}

    def live_allocations(self):
        return sum(allocation.storage() is not None and not allocation.is_kept for allocation in self.allocations)

    def unread_bytes(self):
        """Return the bytes that the cards may still have to read, for all that the host knows."""
        with self.lock:
            return sum(allocation.size for allocation in self.allocations if not allocation.uses <= self.finished)

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), function.__name__
        options.pop("pin_memory", None)
        inputs = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        used = [allocation for allocation in map(allocation_of, inputs) if allocation]
        if name == "__get__" and used:
            answers = {"device": used[0].device, "is_cuda": True, "is_cpu": False}
            return answers.get(function.__self__.__name__, function(*arguments))
        assert not (name == "numpy" and used), "A tensor on a card has no array."
        if name in ("cuda", "cpu") or (name == "to" and isinstance(arguments[1], str | torch.device)):
            where = torch.device(arguments[1] if name == "to" else name)
            device = self.device_of(where) if where.type == "cuda" else None
            if device == (used[0].device if used else None):
                return arguments[0]
            result = arguments[0].clone()
        else:
            device = used[0].device if used else None
            if name != "device" and (where := options.get("device")) is not None:
                on_card = torch.device(where).type == "cuda"
                device, options["device"] = (self.device_of(where), "cpu") if on_card else (None, where)
            result = function(*arguments, **options)
        outputs = [leaf.untyped_storage() for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        new = [own for own in outputs if not any(own is tensor.untyped_storage() for tensor in inputs)]
        changes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        if "empty" in name or (used or device) and (new or changes or name in READING_BACK):  # noqa: RUF021
            self.queue(name, device, [] if "empty" in name else used, new, changes)
        return result

    def queue(self, name, device, used, new, changes):
        """Account for an operation that reads `used`, changes the first of those if `changes`, and makes `new`."""
        if not (device or used):
            return
        with self.lock:
            stream = self.current_stream(device or used[0].device)
            stream.clock |= self.finished
            stream.clock[stream] += 1
            now = Counter({stream: stream.clock[stream]})
            self.early += [name for allocation in used if not allocation.write <= stream.clock]
            written = used[:changes]
            for storage in new if device else ():
                storage.allocation = Allocation(storage, stream)
                self.allocations.append(storage.allocation)
                written.append(storage.allocation)
            for allocation in used + written:
                allocation.uses |= now
            for allocation in written:
                allocation.write = now
            if name in READING_BACK:
                self.waits += 1
                self.finished |= stream.clock
