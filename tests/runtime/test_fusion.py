import numpy as np

from sed.config import Decoding
from sed.runtime.proposals import fuse


def test_frames_move_edges_and_lower_the_confidence_of_events_they_do_not_show():
    frames = np.zeros((100, 2))
    frames[10:40, 0] = frames[70:80, 1] = 0.8
    frames[24:26, 0] = 0.3  # A dip that a threshold would split the event at.
    edges, chances = np.array([[1.2, 4.0], [5.5, 6.5]]), np.array([[0.6, 0], [0.9, 0]])

    shown, unseen = fuse(chances, edges, np.ones(2), frames, 0.1, Decoding())

    rise = 0.8 * np.exp(-0.5 * (2 / 3.5) ** 2)
    np.testing.assert_allclose(shown, [1.1, 4, 0, 0.6**0.7 * (rise * 0.8) ** 0.15])
    np.testing.assert_allclose(unseen, [5.5, 6.5, 0, 0.9**0.7 * 1e-3**0.3])


def test_no_proposals_give_no_events():
    found = fuse(np.zeros((3, 2)), np.ones((3, 2)), np.ones(2), np.ones((1, 2)), 0.1, Decoding())
    assert found.shape == (0, 4)
