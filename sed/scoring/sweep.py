"""The compiled loops of exact PSDS: one class's detections at every threshold, in one pass.

As the threshold falls, detections appear, grow and join, so they form a tree with at most one node
per frame. Each detection is judged once, and what is kept is how the totals *change* at the score
(the level) where it takes the place of its children.

The cost of a false detection is 1, plus a share for each class that it cross-triggers.
"""

from typing import NamedTuple

import numpy as np

from sed.intervals import TIME_TOLERANCE
from sed.scoring.compiling import njit


class Track(NamedTuple):
    """One class's scores in some recordings, laid end to end. Each has one more time than value."""

    recordings: np.ndarray
    frame_starts: np.ndarray  # (recordings + 1,)
    times: np.ndarray
    values: np.ndarray


class Tree(NamedTuple):
    """Node n covers frames `begin[n]:end[n]` from threshold `level[n]` down to its parent's."""

    begin: np.ndarray
    end: np.ndarray
    level: np.ndarray
    parent: np.ndarray  # -1 for a root.
    leaf: np.ndarray  # Per frame, the smallest node that holds it, or -1.


class Changes(NamedTuple):
    """When the threshold passes `level[i]`, the hits and cost of `recording[i]` change so much."""

    level: np.ndarray
    recording: np.ndarray
    hits: np.ndarray
    cost: np.ndarray


@njit(cache=True, nogil=True)
def detection_tree(values: np.ndarray) -> Tree:
    """A score of minus infinity is in no detection."""
    size = len(values)
    begin, end, parent, leaf, stack = np.empty((5, size + 1), np.int32)
    level = np.empty(size)
    depth = count = 0
    node, node_level = -1, -np.inf  # The innermost open detection; the stack holds those around it.
    for t in range(size + 1):
        value = values[t] if t < size else -np.inf
        start, child = t, -1
        while node_level > value:
            end[node], start, child = t, begin[node], node
            depth -= 1
            node = parent[child] = stack[depth]
            node_level = level[node] if node >= 0 else -np.inf
        if value > node_level:
            stack[depth] = node
            depth += 1
            node, node_level = count, value
            begin[node], level[node] = start, value
            count += 1
            if child >= 0:
                parent[child] = node
        leaf[t] = node
    return Tree(begin[:count], end[:count], level[:count], parent[:count], leaf[:size])


@njit(cache=True, nogil=True)
def nearby_events(times: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Only events[first[a]:stop[b]] can overlap the time from times[a] to times[b]."""
    first, stop = np.empty((2, len(times)), np.int32)
    ended = begun = 0
    for t in range(len(times)):
        while ended < len(events) and events[ended, 1] <= times[t]:
            ended += 1
        while begun < len(events) and events[begun, 0] < times[t]:
            begun += 1
        first[t], stop[t] = ended, begun
    return first, stop


@njit(cache=True, nogil=True)
def detection_costs(
    tree: Tree,
    times: np.ndarray,
    events: np.ndarray,
    own: int,
    dtc: float,
    cttc: float,
    trigger_costs: np.ndarray,
) -> np.ndarray:
    """0 for each detection that meets the DTC. `events` has rows of onset, offset and class."""
    costs = np.ones(len(tree.level))
    if not len(events):
        return costs
    first, stop = nearby_events(times, events)
    labels = events[:, 2].astype(np.int32)
    shared = np.zeros(len(trigger_costs))
    for node in range(len(costs)):
        begin, end = tree.begin[node], tree.end[node]
        onset, offset = times[begin], times[end]
        for e in range(first[begin], stop[end]):
            shared[labels[e]] += max(min(offset, events[e, 1]) - max(onset, events[e, 0]), 0.0)
        false = shared[own] < dtc * (offset - onset) - TIME_TOLERANCE
        shared[own], cost = 0.0, 1.0
        for e in range(first[begin], stop[end]):
            if shared[labels[e]] >= max(cttc * (offset - onset) - TIME_TOLERANCE, 1e-12):
                cost += trigger_costs[labels[e]]
            shared[labels[e]] = 0.0
        costs[node] = cost * false
    return costs


@njit(cache=True, nogil=True)
def coverage_changes(
    tree: Tree, times: np.ndarray, costs: np.ndarray, event: np.ndarray, place: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The levels at which detections that meet the DTC cover more or less of a true event.

    `place` is scratch space, a -1 for each node, and is left so.
    """
    first = max(np.searchsorted(times, event[0], side="right") - 1, 0)
    nodes: list[int] = []
    for node in tree.leaf[first : np.searchsorted(times, event[1])]:
        while node >= 0 and place[node] < 0:
            place[node] = len(nodes)
            nodes.append(node)
            node = tree.parent[node]
    gain, level = np.zeros((2, len(nodes)))
    for i, node in enumerate(nodes):
        level[i] = tree.level[node]
        if costs[node] == 0:
            overlap = min(times[tree.end[node]], event[1]) - max(times[tree.begin[node]], event[0])
            gain[i] += overlap
            if tree.parent[node] >= 0:
                gain[place[tree.parent[node]]] -= overlap
    for node in nodes:
        place[node] = -1
    return level[gain != 0], gain[gain != 0]


@njit(cache=True, nogil=True)
def hit_changes(level: np.ndarray, gain: np.ndarray, needed: float) -> list[tuple[float, int]]:
    """The levels at which one true event becomes a hit (+1) or stops being one (-1)."""
    changes = []
    order = np.argsort(-level)
    covered, hit = 0.0, False
    for place, i in enumerate(order):
        covered += gain[i]
        last_of_level = place + 1 == len(order) or level[order[place + 1]] != level[i]
        if last_of_level and hit != (covered >= needed):
            hit = not hit
            changes.append((level[i], 1 if hit else -1))
    return changes


@njit(cache=True, nogil=True)
def turning_points(values: np.ndarray, level: np.ndarray, cost: np.ndarray) -> int:
    """Write the changes of a recording without events, and say how many there are.

    Every detection there costs 1, so no tree is needed: one appears at each peak of the scores,
    and two join at each trough.
    """
    count, rising = 0, True
    for t, value in enumerate(values):
        following = values[t + 1] if t + 1 < len(values) else -np.inf
        turns = (following < value) if rising else (following > value)
        level[count], cost[count] = value, 1.0 if rising else -1.0
        count += turns & (value > -np.inf)
        rising ^= turns
    return count


@njit(cache=True, nogil=True)
def sweep_class(
    track: Track,
    all_events: np.ndarray,
    event_starts: np.ndarray,
    own: int,
    criteria: tuple[float, float, float],
    trigger_costs: np.ndarray,
) -> Changes:
    """One class's changes, in no order. Recording r's events begin at `event_starts[r]`."""
    recordings, frame_starts, times, values = track
    dtc, gtc, cttc = criteria
    level, cost = np.empty((2, len(values)))
    recording = np.empty(len(values), np.int32)
    count = 0
    flips = []
    for n, r in enumerate(recordings):
        scores = values[frame_starts[n] : frame_starts[n + 1]]
        if event_starts[r] == event_starts[r + 1]:
            added = turning_points(scores, level[count:], cost[count:])
            recording[count : count + added] = r
            count += added
            continue
        edges = times[frame_starts[n] + n : frame_starts[n + 1] + n + 1]
        events = all_events[event_starts[r] : event_starts[r + 1]]
        tree = detection_tree(scores)
        costs = detection_costs(tree, edges, events, own, dtc, cttc, trigger_costs)
        change = costs.copy()
        for node, parent in enumerate(tree.parent):
            if parent >= 0:
                change[parent] -= costs[node]
        for node in range(len(costs)):
            level[count], recording[count], cost[count] = tree.level[node], r, change[node]
            count += change[node] != 0
        scratch = np.full(len(costs), -1, np.int32)
        for event in events:
            if event[2] == own:
                levels, gains = coverage_changes(tree, edges, costs, event, scratch)
                needed = gtc * (event[1] - event[0]) - TIME_TOLERANCE
                for at, step in hit_changes(levels, gains, needed):
                    flips.append((at, r, step))
    total = count + len(flips)
    if total > len(level):
        level, cost = np.resize(level, total), np.resize(cost, total)
        recording = np.resize(recording, total)
    hits = np.zeros(total, np.int32)
    for i, (at, r, step) in enumerate(flips, count):
        level[i], recording[i], hits[i], cost[i] = at, r, step, 0.0
    return Changes(level[:total], recording[:total], hits, cost[:total])
