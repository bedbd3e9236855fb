"""The compiled loops of exact PSDS: one class's detections at every threshold, in one pass.

As the threshold falls, detections appear, grow and join, so they form a tree with at most one node
per frame. A stack walks that tree. Each detection is judged once, and what is kept is how the
totals *change* at the score (the level) where it takes the place of its children.

The `cost` of a false detection is 1, plus a share for each class that it cross-triggers.
"""

import numpy as np
from numba import njit

from sed.scoring.settings import TIME_TOLERANCE


@njit(cache=True, nogil=True)
def nearby_events(times: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Only events[first[a]:stop[b]] can overlap the time from times[a] to times[b]."""
    first, stop = np.empty(len(times), np.int64), np.empty(len(times), np.int64)
    ended = begun = 0
    for t in range(len(times)):
        while ended < len(events) and events[ended, 1] <= times[t]:
            ended += 1
        while begun < len(events) and events[begun, 0] < times[t]:
            begun += 1
        first[t], stop[t] = ended, begun
    return first, stop


@njit(cache=True, nogil=True)
def detection_tree(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Every detection's first frame, stop frame, level and parent (-1 for none)."""
    size = len(values)
    begin, end = np.empty(size, np.int64), np.empty(size, np.int64)
    level, parent = np.empty(size), np.empty(size, np.int64)
    stack = np.empty(size, np.int64)
    depth = count = 0
    for t in range(size + 1):
        value = values[t] if t < size else -np.inf
        start, child = t, -1
        while depth and level[stack[depth - 1]] > value:
            depth -= 1
            node = stack[depth]
            end[node], start = t, begin[node]
            if child >= 0:
                parent[child] = node
            child = node
        if value > -np.inf and not (depth and level[stack[depth - 1]] == value):
            begin[count], level[count], parent[count] = start, value, -1
            stack[depth] = count
            depth += 1
            count += 1
        if child >= 0 and depth:
            parent[child] = stack[depth - 1]
    return begin[:count], end[:count], level[:count], parent[:count]


@njit(cache=True, nogil=True)
def cheapest_rates(
    level: np.ndarray,
    recording: np.ndarray,
    hits: np.ndarray,
    cost: np.ndarray,
    weights: np.ndarray,
    most_hits: int,
) -> np.ndarray:
    """The least cost of any threshold with at least k hits, for each row of weights: (R, k).

    The changes come sorted by falling level.
    """
    cheapest = np.full((len(weights), most_hits + 1), np.inf)
    for row in range(len(weights)):
        weight, best = weights[row], cheapest[row]
        best[0] = total_cost = 0.0
        total_hits = 0
        for i in range(len(level)):
            total_hits += weight[recording[i]] * hits[i]
            total_cost += weight[recording[i]] * cost[i]
            if i + 1 == len(level) or level[i + 1] != level[i]:
                best[total_hits] = min(best[total_hits], total_cost)
        for k in range(most_hits - 1, -1, -1):
            best[k] = min(best[k], best[k + 1])
    return cheapest


@njit(cache=True, nogil=True)
def detection_costs(
    onset: np.ndarray,
    offset: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    events: np.ndarray,
    own: int,
    dtc: float,
    cttc: float,
    trigger_costs: np.ndarray,
) -> np.ndarray:
    """0 for each detection that meets the DTC. `events` has rows of onset, offset and class."""
    costs = np.zeros(len(onset))
    shared = np.zeros(len(trigger_costs))
    for i in range(len(onset)):
        length = offset[i] - onset[i]
        for e in range(first[i], stop[i]):
            overlap = min(offset[i], events[e, 1]) - max(onset[i], events[e, 0])
            shared[int(events[e, 2])] += max(overlap, 0.0)
        false = shared[own] < dtc * length - TIME_TOLERANCE
        cost = 1.0
        for e in range(first[i], stop[i]):
            label = int(events[e, 2])
            if label != own and shared[label] > 0:
                cost += trigger_costs[label] * (shared[label] >= cttc * length - TIME_TOLERANCE)
            shared[label] = 0.0
        costs[i] = cost * false
    return costs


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
def sweep_class(
    times: np.ndarray,
    values: np.ndarray,
    frame_starts: np.ndarray,
    all_events: np.ndarray,
    event_starts: np.ndarray,
    own: int,
    criteria: tuple[float, float, float],
    trigger_costs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """One class's changes (level, recording, hits, cost), from recordings laid end to end."""
    dtc, gtc, cttc = criteria
    cost_level, cost_change = np.empty(len(values)), np.empty(len(values))
    cost_recording = np.empty(len(values), np.int32)
    count = 0
    flips = []
    for r in range(len(frame_starts) - 1):
        edges = times[frame_starts[r] + r : frame_starts[r + 1] + r + 1]
        events = all_events[event_starts[r] : event_starts[r + 1]]
        begin, end, level, parent = detection_tree(values[frame_starts[r] : frame_starts[r + 1]])
        first, stop = nearby_events(edges, events)
        onset, offset = edges[begin], edges[end]
        costs = detection_costs(
            onset, offset, first[begin], stop[end], events, own, dtc, cttc, trigger_costs
        )
        change = costs.copy()
        for node in range(len(level)):
            if parent[node] >= 0:
                change[parent[node]] -= costs[node]
        for node in range(len(level)):
            cost_level[count], cost_change[count] = level[node], change[node]
            cost_recording[count] = r
            count += change[node] != 0
        relevant = np.flatnonzero(costs == 0)
        for event in events:
            if event[2] != own:
                continue
            gain = np.zeros(len(level))
            for node in relevant:
                overlap = min(offset[node], event[1]) - max(onset[node], event[0])
                if overlap > 0:
                    gain[node] += overlap
                    if parent[node] >= 0:
                        gain[parent[node]] -= overlap
            moved = np.flatnonzero(gain)
            needed = gtc * (event[1] - event[0]) - TIME_TOLERANCE
            for at, step in hit_changes(level[moved], gain[moved], needed):
                flips.append((at, r, step))
    return (
        np.concatenate((cost_level[:count], np.array([flip[0] for flip in flips]))),
        np.concatenate((cost_recording[:count], np.array([f[1] for f in flips], np.int32))),
        np.concatenate((np.zeros(count, np.int32), np.array([f[2] for f in flips], np.int32))),
        np.concatenate((cost_change[:count], np.zeros(len(flips)))),
    )
