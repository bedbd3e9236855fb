"""Each paper architecture through a step on fake CUDA tensors, which have shapes but no values."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from support import ROOT, configs, resolved
from torch._decomp.decompositions import gru_impl
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional as F

from sed.config import Decoding
from sed.config.files import phases_of
from sed.models.backend import TorchBackend
from sed.models.heads.transformer import EventTargets
from sed.models.network import Network

SYSTEMS = {
    replace(system, method="", tasks=tasks): str(preset.relative_to(ROOT))
    for preset in sorted(ROOT.glob("egs/*/*/conf/paper"))
    for system in [resolved(configs(preset, phases_of(preset)[-1]))[0].system]
    for tasks in [system.tasks if system.tags_only else ("detection",)]
}


def backward(loss):
    """Autograd's own engine asks the driver for a context, so its nodes are called one by one."""
    order, seen = [], set()

    def visit(node):
        seen.add(node)
        for later, _ in node.next_functions:
            if later is not None and later not in seen:
                visit(later)
        order.append(node)

    visit(loss.grad_fn)
    waiting, reached = {loss.grad_fn: {0: torch.ones_like(loss)}}, []
    for node in reversed(order):
        if not (grads := waiting.pop(node, None)):
            continue
        if hasattr(node, "variable"):
            reached.append(node.variable)
            continue
        found = node(*(grads.get(n) for n in range(len(node._input_metadata))))
        found = found if isinstance(found, tuple) else [found]
        for (later, place), grad in zip(node.next_functions, found, strict=True):
            if later is not None and grad is not None:
                wanted = later._input_metadata[place]
                assert grad.is_cuda
                grad = grad.sum_to_size(tuple(wanted.shape)).to(wanted.dtype)
                inputs = waiting.setdefault(later, {})
                inputs[place] = inputs[place] + grad if place in inputs else grad
    return reached


@pytest.fixture
def attention_calls(monkeypatch):
    """What reaches fused attention. Autocast is told that there is a card with bfloat16."""
    calls, attend = [], F.scaled_dot_product_attention

    def watched(*arguments, **options):
        calls.append([one for one in arguments[:4] if one is not None])
        return attend(*arguments, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", watched)
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_: True)
    # PaSST draws where its time embedding starts, and a fake draw has no value.
    draw = torch.randint
    monkeypatch.setattr(torch, "randint", lambda *a, **k: draw(*a, **k) if a[-1] else 0)
    # CUDA's GRU kernels ask for the driver, so torch's own formula for them stands in.
    monkeypatch.setattr(torch.nn.modules.rnn, "_VF", SimpleNamespace(gru=gru_impl))
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)
    yield calls
    sys.setrecursionlimit(limit)


@pytest.mark.parametrize("system", SYSTEMS, ids=SYSTEMS.get)
@pytest.mark.filterwarnings("ignore:At least one mel")
def test_a_step_in_bfloat16_gives_fused_attention_aligned_tensors(system, attention_calls):
    if system.context == "gru":  # Each of its time steps is a dozen fake operations.
        system = replace(system, window_seconds=1.28)
    with torch.device("meta"):
        network = Network(system, ["a", "b"])
    with FakeTensorMode(allow_non_fake_inputs=True), torch.autocast("cuda", torch.bfloat16):
        for module in network.modules():
            for name, old in [
                *module.named_parameters(recurse=False),
                *module.named_buffers(recurse=False),
            ]:
                fake = torch.empty(old.shape, dtype=old.dtype, device="cuda")
                is_weight = isinstance(old, torch.nn.Parameter)
                setattr(
                    module, name, torch.nn.Parameter(fake, old.requires_grad) if is_weight else fake
                )
            if isinstance(module, torch.nn.GRU):
                module.register_forward_pre_hook(_outside_autocast)
        features = network.features(torch.empty(2, system.window_samples, device="cuda"))
        valid = torch.ones(2, system.frames, dtype=torch.bool, device="cuda")
        output = network.train()(features, valid)
        ends = [*(output.frames or ()), output.tag_logits]
        if network.decoder is not None:
            labels = torch.zeros(2, 3, dtype=torch.long, device="cuda")
            events = EventTargets(torch.empty(2, 3, 2, device="cuda"), labels, [3, 0])
            ends += network.decoder(output.memory, events, [0, 1])[:3]
        loss = sum(end.sum() for end in ends if end is not None)
        with torch.no_grad():
            with torch.autocast("cuda", enabled=False):
                reached = backward(loss)
            # Without a gradient torch prefers cuDNN's kernel, which needs the alignment.
            backend = TorchBackend(network, Decoding(local_hop_seconds=5))
            backend.probabilities(backend.forward(features, valid.sum(1)))
    unreached = {
        n for n, w in network.named_parameters() if w.requires_grad and w not in set(reached)
    }
    # Beside a decoder, which tags the clip, PaSST's last two blocks are not used.
    assert all(
        name.startswith(("encoder.blocks.10", "encoder.blocks.11", "encoder.norm"))
        for name in unreached
    )
    assert attention_calls or system.context == "gru" or system.encoder == "asf"
    for tensor in (tensor for call in attention_calls for tensor in call):
        assert (tensor.is_cuda, tensor.dtype, tensor.stride(-1)) == (True, torch.bfloat16, 1)
        assert all(2 * n % 16 == 0 for n in (tensor.storage_offset(), *tensor.stride()[:-1]))


def _outside_autocast(_, inputs):
    """Within it, cuDNN would run a GRU in float16."""
    assert (torch.is_autocast_enabled("cuda"), inputs[0].dtype) == (False, torch.float32)
