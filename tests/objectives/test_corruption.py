from functools import partial

import pytest
import torch
from support import ROOT, configs, resolved

from sed.config.parts import part_class
from sed.models import Network
from sed.objectives import block_shuffle, frame_shuffle
from sed.objectives.mat_sed import block_mask

PLACES = torch.arange(1000)
FRAMES = PLACES.float()[:, None].repeat(1, 8)
SEEDS = range(20)


def generator(seed):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("rate", [0.25, 0.75, 1.0])
def test_block_shuffle_permutes_whole_interior_blocks_at_its_rate(rate):
    orders = set()
    for seed in SEEDS:
        view = block_shuffle(FRAMES, 5, rate, 0, 0, generator(seed))
        order = view.frames[:, 0].long()
        blocks = order.view(200, 5)
        assert torch.equal(order.sort().values, PLACES)
        assert (blocks.diff() == 1).all()
        assert blocks[[0, -1], 0].tolist() == [0, 995]
        chosen = min(int(rate * 200), 198)
        assert chosen - 6 <= (blocks[:, 0] != PLACES[::5]).sum() <= chosen  # A few stay by chance.
        assert view.scored.tolist() == [False] * 5 + [True] * 990 + [False] * 5
        orders.add(tuple(order.tolist()))
    assert len(orders) == len(SEEDS)
    assert torch.equal(FRAMES[:, 0], PLACES.float())


def test_only_chosen_blocks_get_noise_and_flips():
    noisy = [block_shuffle(FRAMES, 5, 0.75, 0.1, 0.5, generator(seed)).frames for seed in SEEDS]
    for frames in noisy:
        noise = frames - frames.mean(1, keepdim=True).round()
        touched = noise.view(200, -1).any(1)
        assert touched.sum() == 150
        assert noise.view(200, -1)[touched].std().item() == pytest.approx(0.1, rel=0.05)
        assert (frames[:, 0].view(200, 5)[~touched].diff() == 1).all()
    flipped = torch.stack(noisy).mean(2).view(-1, 5).diff().sum(1) < 0
    assert flipped.float().mean().item() == pytest.approx(0.75 * 0.5, abs=0.03)


@pytest.mark.parametrize(("block_rate", "frame_rate"), [(0.5, 0.25), (0.25, 0.75)])
def test_frame_shuffle_stays_inside_blocks_at_its_rates(block_rate, frame_rate):
    for seed in SEEDS:
        order = (
            frame_shuffle(FRAMES, 20, block_rate, frame_rate, generator(seed)).frames[:, 0].long()
        )
        assert torch.equal(order.view(50, 20).sort().values.flatten(), PLACES)
        moved = (order != PLACES).view(50, 20).sum(1)
        assert moved.max() == 20 * frame_rate
        assert int(50 * block_rate) - 2 <= (moved > 0).sum() <= int(50 * block_rate)


def test_masking_changes_the_chosen_blocks_at_its_rates():
    token = torch.full((8,), -1.0)
    views = [block_mask(FRAMES, 10, 0.75, token, generator(seed)) for seed in SEEDS]
    for frames, scored in views:
        assert sorted(scored.view(100, 10).sum(1).tolist()) == [0] * 25 + [10] * 75
        assert torch.equal(frames[~scored], FRAMES[~scored])
    values = torch.cat([frames[scored, 0] for frames, scored in views])
    places = torch.cat([PLACES[scored] for _, scored in views])
    assert (values == -1).float().mean().item() == pytest.approx(0.8, abs=0.02)
    assert (values == places).float().mean().item() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("shuffle", [partial(block_shuffle, noise=0), frame_shuffle])
def test_each_clip_of_a_batch_gets_an_order_of_its_own(shuffle):
    torch.manual_seed(0)
    batch = torch.stack([FRAMES, FRAMES + 1000])
    frames, scored = shuffle(batch)
    assert scored.shape == (2, 1000)
    assert torch.equal(frames.sort(1).values, batch)
    assert not torch.equal(frames[0], frames[1] - 1000)
    with pytest.raises(ValueError, match="19 frames hold"):
        shuffle(batch[:, :19])


def test_the_shortest_window_is_still_shuffled():
    for corrupt in (
        lambda g: frame_shuffle(FRAMES[:12], 8, 0.5, 0.25, g),
        lambda g: block_shuffle(FRAMES[:8], 2, 0.25, 0, 0, g),
    ):
        assert any((corrupt(generator(seed)).frames[:, 0].diff() < 0).any() for seed in SEEDS)


def views_of(preset):
    """A DESED preset's pretext, without noise, and on a network that is quick to build."""
    small = ["--encoder", "conv", "--width", "8", "--heads", "2", "--block_noise", "0"]
    phase = resolved([*configs(ROOT / "egs/desed" / preset, "pretrain"), *small])[0]
    pretext = part_class(phase.curriculum.pretext, "pretext")(phase, Network(phase.system, "a"))
    return pretext.corrupt(FRAMES, generator(0))


def test_jitters_authors_shuffle_the_blocks_of_the_frame_view():
    def blocks(frames):
        return sorted(frames[:, 0].view(200, 5).sort().values.tolist())

    paper, authors = views_of("jitter/conf/paper"), views_of("jitter/conf/authors")
    assert blocks(paper["block_shuffle"].frames) == blocks(FRAMES)
    assert blocks(authors["block_shuffle"].frames) == blocks(authors["frame_shuffle"].frames)
    assert (authors["frame_shuffle"].frames != FRAMES).view(50, 20, 8).sum(1).max() == 15


def test_mat_seds_released_code_scores_blocks_that_it_did_not_mask():
    paper, authors = (views_of(f"mat_sed/conf/{name}")["mask"] for name in ("paper", "authors"))
    assert torch.equal(paper.scored, authors.scored)
    assert torch.equal(authors.frames, FRAMES)
    assert not torch.equal(paper.frames, FRAMES)
