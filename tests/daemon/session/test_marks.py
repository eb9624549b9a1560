"""Which bytes a refused command marks, against a model that knows every byte."""

import random
from types import SimpleNamespace

import pytest

from evrun.daemon.memory.buffer import View
from evrun.daemon.session.buffers import SessionBuffers
from evrun.daemon.session.invalidations import Invalidations
from evrun.errors import InvalidRequest
from evrun.v1 import session_pb2 as pb
from tests.support.buffers import bare_buffer
from tests.support.tenants import lone_tenant


def session_with(count):
    tenant = lone_tenant()
    buffers = SessionBuffers(None, tenant.account, 1024, None)
    buffers.handles.update({handle: bare_buffer() for handle in range(1, count + 1)})
    executor = SimpleNamespace(invalidate=lambda views, _: views)
    return buffers, Invalidations(executor, buffers, tenant.share)


def bytes_of(views):
    return {at for view in views for at in range(view.offset, view.offset + view.size)}


async def test_it_marks_the_outputs_less_the_inputs_and_the_maps():
    pick = random.Random(0)

    def views():
        return [
            pb.View(buffer=1, offset=pick.randrange(100), size=pick.choice([0, 1, 5, 40]))
            for _ in range(pick.randrange(8))
        ]

    for _ in range(300):
        (buffers, invalidations), maps = session_with(1), []
        for number, view in enumerate(views()):
            if bytes_of([view]) & bytes_of(maps):
                with pytest.raises(InvalidRequest, match="inside map"):
                    buffers.view(view, "view")
            else:
                buffers.begin_map(number, buffers.view(view, "view"))
                maps.append(view)
        message = pb.Invalidate(outputs=views(), inputs=views())
        lost = await invalidations.invalidate(message) or []
        assert bytes_of(lost) == bytes_of(message.outputs) - bytes_of([*message.inputs, *maps])


async def test_a_mark_of_thousands_of_outputs_has_few_spans_and_covers_them_all():
    buffers, invalidations = session_with(32)
    outputs = [pb.View(buffer=1 + n % 32, offset=n * n, size=1) for n in range(8192)]
    command = pb.Command(submit={"outputs": [{"view": view} for view in outputs]})
    lost = await invalidations.after_refusal(command, "refused")
    assert len(lost) == 512
    for view in outputs[::37]:
        output = View(buffers.handles[view.buffer], view.offset, 1)
        assert any(map(output.overlaps, lost))
