"""A spawned process that holds tensors and does as it is told."""

import gc

import torch
from tensors import ends, write


class Receiver:
    def __init__(self, *arguments):
        context = torch.multiprocessing.get_context("spawn")
        self._orders, self._answers = context.Queue(), context.Queue()
        self.process = context.Process(target=_obey, args=(self._orders, self._answers, *arguments))
        self.process.start()

    def __call__(self, order, *arguments):
        self._orders.put((order, arguments))
        answer = self._answers.get(timeout=300)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def end(self):
        self._orders.put(None)
        self.process.join()
        assert self.process.exitcode == 0


def _obey(orders, answers, *first):
    held = list(first)
    del first
    torch.cuda.init()
    gc.freeze()
    actions = {
        "allocated": torch.cuda.memory_allocated,
        "backend": torch.cuda.get_allocator_backend,
        "drop": lambda: (held.clear(), gc.collect())[0],
        "hold": lambda *tensors: held.extend(tensors),
        "read": lambda: [ends(tensor) for tensor in held],
        "rebuild": lambda function, arguments: held.append(function(*arguments)),
        "storages": lambda: len({tensor.untyped_storage()._cdata for tensor in held}),
        "write": lambda value: [write(tensor, [value]) for tensor in held],
    }
    while message := orders.get():
        try:
            answer = actions[message[0]](*message[1])
            torch.cuda.synchronize()
        except RuntimeError as error:
            answer = RuntimeError(str(error))
        del message
        answers.put(answer)
