import os
import socket

import psutil

from queuesvc._wire import children as wire
from queuesvc._wire.channel import Channel


def test_descriptors_arrive_with_their_messages_behind_a_backlog_and_unsent_ones_are_closed(tmp_path):
    before = psutil.Process().num_fds()
    sender, receiver = (Channel(end, wire.TO_CHILD, wire.TO_CHILD) for end in socket.socketpair())
    sender.connection.setblocking(False)

    def send(number):
        (tmp_path / str(number)).write_text(str(number))
        with open(tmp_path / str(number)) as file:
            sender.send(wire.Attach(number, {"padding": "x" * 300_000 * (number % 2)}, [0]), [file.fileno()])

    for number in range(6):
        send(number)
    found = []
    while len(found) < 6:
        sender.flush()
        for message in receiver.receive():
            (fd,) = receiver.take_fds(1)
            assert not os.get_inheritable(fd)
            with open(fd) as file:
                found.append((message.dataset, int(file.read())))
    assert found == [(number, number) for number in range(6)]

    for number in range(4):
        send(number)
    receiver.receive()
    sender.close()
    receiver.close()
    assert psutil.Process().num_fds() <= before
