import itertools
import math

import pytest
import torch

from sed.models.heads.transformer import DecoderOutput, EventTargets
from sed.objectives import set_loss
from sed.objectives.set_loss import match

QUERIES, CLASSES, EVENTS = 4, 3, [0, 1, 3, 6]


def example(seed):
    torch.manual_seed(seed)
    output = DecoderOutput(
        torch.randn(2, 4, QUERIES, CLASSES + 1), torch.rand(2, 4, QUERIES, 2), None, None
    )
    return output, torch.rand(4, 6, 2).sort().values, torch.randint(CLASSES, (4, 6))


def box_cost(span, event):
    onset, offset = span[0] - span[1] / 2, span[0] + span[1] / 2
    common = max(0, min(offset, event[1]) - max(onset, event[0]))
    union = span[1] + event[1] - event[0] - common
    hull = max(offset, event[1]) - min(onset, event[0])
    return 5 * (abs(onset - event[0]) + abs(offset - event[1])) + 2 * (
        1 - common / union + (hull - union) / hull
    )


def brute_force(chances, spans, edges, labels):
    """The cheapest one-to-one {query: event}."""
    size = min(len(edges), QUERIES)
    pairings = (
        dict(zip(queries, events, strict=True))
        for queries in itertools.combinations(range(QUERIES), size)
        for events in itertools.permutations(range(len(edges)), size)
    )
    return min(
        pairings,
        key=lambda pairs: sum(
            box_cost(spans[q], edges[e]) - chances[q][labels[e]] for q, e in pairs.items()
        ),
    )


@pytest.mark.parametrize("seed", range(5))
def test_matching_and_loss_equal_brute_force(seed):
    output, edges, labels = example(seed)
    matched, expected = match(*output[:2], EventTargets(edges, labels, EVENTS), 1, None), [0.0] * 4
    for layer, clip in itertools.product(range(2), range(4)):
        chances, spans = (
            output.logits[layer, clip].softmax(-1).tolist(),
            output.spans[layer, clip].tolist(),
        )
        events, classes = edges[clip, : EVENTS[clip]].tolist(), labels[clip].tolist()
        pairs = brute_force(chances, spans, events, classes)
        assert matched[layer, clip].tolist() == [pairs.get(q, -1) for q in range(QUERIES)]
        for q in range(QUERIES):
            if q in pairs:
                expected[clip] += box_cost(spans[q], events[pairs[q]]) - math.log(
                    chances[q][classes[pairs[q]]]
                )
            else:
                expected[clip] -= 0.1 * math.log(chances[q][-1])
    found = set_loss(output.logits, output.spans, edges, labels, EVENTS)
    assert found.tolist() == pytest.approx(expected, rel=1e-5)


def test_one_layer_and_a_batch_without_events_need_no_padding():
    output, edges, labels = example(0)
    found = set_loss(output.logits[0], output.spans[0], edges[:, :0], labels[:, :0])
    torch.testing.assert_close(found, -0.1 * output.logits[0].log_softmax(-1)[..., -1].sum(1))


def test_repeats_never_cost_an_event_its_query():
    output, edges, labels = example(0)
    matched = (
        match(*output[:2], EventTargets(edges, labels, EVENTS), 3, None)[0].sort().values.tolist()
    )
    assert matched[:3] == [[-1, -1, -1, -1], [-1, 0, 0, 0], [-1, 0, 1, 2]]
    assert len(set(matched[3]) - {-1}) == QUERIES
