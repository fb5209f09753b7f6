"""The program that holds the application for `own_process`."""

import asyncio
import atexit
import gc
import os
import sys
from queue import SimpleQueue
from threading import Lock, Thread
from typing import BinaryIO

import msgspec

from opik_gate.errors import as_blocked
from opik_gate.running.own_process import HostReply, Order, kill_with_its_children


def main() -> None:
    orders: SimpleQueue[Order] = SimpleQueue()
    incoming, outgoing, sending = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), Lock()
    # Nothing that the application reads or prints may touch the pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    Thread(target=_listen, args=(incoming, orders), daemon=True).start()

    def send(report: HostReply) -> None:
        line = msgspec.json.encode(report) + b"\n"
        with sending:
            outgoing.write(line)
            outgoing.flush()

    gc.disable()  # importing opik makes a million long-lived objects
    from opik_gate.running.in_process import InProcess

    gc.freeze()
    gc.enable()
    asyncio.set_event_loop(asyncio.new_event_loop())
    application, before = InProcess(), set(os.environ)
    try:
        for order in iter(orders.get, Order()):
            if order.setup:
                files = application.load(order.setup)
                added = {name: os.environ[name] for name in os.environ.keys() - before}
                send(HostReply("done", environment=added, files=files))
            else:
                application.attempt(
                    order.item_ids or (), lambda one: send(HostReply("attempt", one))
                )
                send(HostReply("done"))
        application.finish()
        atexit._run_exitfuncs()  # exporters flush there. A plain exit would wait for hung threads
    except Exception as error:
        cause = as_blocked(error)
        send(
            HostReply("blocked", reason=cause.reason, next_step=cause.next_step, quote=cause.quote)
        )
    os._exit(0)


def _listen(incoming: BinaryIO, orders: SimpleQueue[Order]) -> None:
    for line in incoming:
        orders.put(msgspec.json.decode(line, type=Order))
    kill_with_its_children(os.getpid())  # the gate is gone, and no tool may run on without it


if __name__ == "__main__":
    main()
