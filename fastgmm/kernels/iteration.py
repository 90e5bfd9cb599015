"""The last kernel of an iteration: it judges progress, and chooses where the next one starts.

One that gets `left` ends a repeated `Script` by setting left[0] to 0.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from fastgmm.kernels import cpu
from fastgmm.kernels.calls import invoke
from fastgmm.kernels.compilation import Doubles, Integers, Reals, inlined, kernel
from fastgmm.kernels.driver import ALONE
from fastgmm.kernels.parameters import ACROSS, ALONG, CELL, D, K, N
from fastgmm.kernels.vector import cast, copy, if_greater, load, row_sums, store, zeros

# The numbers in a `state`.
STATUS, TOL, BOUND, COUNT, CYCLES, CALM, PHASE, CYCLE_BOUND, REACH, N_STATE = range(10)
GOING, CONVERGED, TROUBLE = range(3)  # statuses
FIRST, SECOND, JUMPED = range(3)  # phases of an accelerated cycle
_REACH_GROWTH = 4.0


@kernel
def seed(real: np.dtype) -> Callable[..., None]:
    """A round of greedy k-means++, given the squared distances `options` from `trials` candidates.

    It keeps the candidate that most lowers the sum of `closest`, the rows' weighted distances from
    their nearest seeds, in chosen[0]. Then each of the `marks`, which are uniform on [0, 1), draws
    a new candidate in proportion to `closest`. Zeros pad each line to `pitch`, in whole vectors.
    Running sums are in the data's precision, as scikit-learn's are, or float32 would draw others.
    """
    L = cpu.lanes(real)

    def body(
        options: Reals,
        weights: Reals,
        closest: Reals,
        n: int,
        pitch: int,
        trials: int,
        marks: Doubles,
        candidates: Integers,
        chosen: Integers,
        spare: Doubles,
    ) -> None:
        best, least = 0, np.inf
        for trial in range(trials):
            line, sums = options + trial * pitch, zeros(marks, 1, L)
            for i in range(0, pitch, L):
                old, new = (
                    load(closest + i, 1, L, 0),
                    load(line + i, 1, L, 0) * load(weights + i, 1, L, 0),
                )
                new = if_greater(old, new, new, old)
                store(line + i, new, 0)
                sums += cast(new, marks)
            store(spare, row_sums(sums), 0)
            if spare[0] < least:
                best, least = trial, spare[0]
        chosen[0], running = candidates[best], options + (best + 1) % trials * pitch
        copy(options + best * pitch, closest, n)
        total = running[0] = closest[0]
        for i in range(1, n):
            total += closest[i]
            running[i] = total
        for trial in range(trials):
            low, high = 0, n - 1
            while low < high:
                middle = (low + high) >> 1
                if running[middle] < marks[trial] * least:
                    low = middle + 1
                else:
                    high = middle
            candidates[trial] = low

    return body


@kernel
def lloyd(real: np.dtype) -> Callable[..., None]:
    """Move the centres to the means. An empty cluster is trouble, and nothing moves."""

    def body(
        k: int,
        d: int,
        counts: Doubles,
        means: Doubles,
        centres: Doubles,
        state: Doubles,
        left: Integers,
    ) -> None:
        for c in range(k):
            if not counts[c]:
                state[STATUS], left[0] = TROUBLE, 0
                return
        shift = 0.0
        for i in range(k * d):
            shift += (means[i] - centres[i]) * (means[i] - centres[i])
            centres[i] = means[i]
        state[COUNT] += 1
        if shift <= state[TOL]:
            state[STATUS], left[0] = CONVERGED, 0

    return body


@kernel
def advance(real: np.dtype) -> Callable[..., None]:
    """Take `update`, the result of an EM iteration from `point`, into `best` and `bounds`.

    A point is `size` numbers: log-weights, means, covariances, weights, factors. A result is
    `whole` numbers: such a point, then counts, log-likelihood, entropy and scatter. If
    allowed[findings[0]] is 0, the update cannot be trusted, and is trouble.

    If state[CYCLES] is not 0, so many cycles in a row must gain little, and they are accelerated
    by SQUAREM (Varadhan and Roland, 2008). From three iterates with differences r and
    second difference v, it jumps to the first + 2 a r + a^2 v, for a = |r| / |v|. A jump that
    scores below the iterate before it is dropped. The script `prepare` factorises and assesses
    `point`. `earlier` has room for two points.
    """

    def body(
        form: Integers,
        size: int,
        whole: int,
        point: Doubles,
        update: Doubles,
        best: Doubles,
        earlier: Doubles,
        ridge: Doubles,
        findings: Integers,
        allowed: Integers,
        work: int,
        prepare: int,
        state: Doubles,
        bounds: Doubles,
        left: Integers,
    ) -> None:
        if not allowed[findings[0]]:
            state[STATUS], left[0] = TROUBLE, 0
            return
        k, phase, total = form[K], int(state[PHASE]), 0.0
        for c in range(k):
            total += update[size + c]
        bound, before = update[size + k] / total, state[BOUND]
        if phase == JUMPED and not bound >= before:
            copy(best, point, size)
            state[PHASE], state[REACH] = FIRST, max(1.0, state[REACH] / _REACH_GROWTH)
            return
        state[BOUND] = bounds[int(state[COUNT])] = bound
        state[COUNT] += 1
        copy(update, best, whole)
        if state[CYCLES]:
            state[PHASE] = SECOND if phase == FIRST else FIRST
            copy(point, earlier + phase % 2 * size, size)
            if phase == FIRST:  # a whole cycle must gain little
                before, state[CYCLE_BOUND] = state[CYCLE_BOUND], bound
        if phase == FIRST:
            state[CALM] = state[CALM] + 1 if abs(bound - before) < state[TOL] else 0
            if state[CALM] >= max(1.0, state[CYCLES]):
                state[STATUS], left[0] = CONVERGED, 0
        if phase == SECOND:
            a = _stride(form, earlier, earlier + size, update, update + (size - _tail(form)))
            if a >= state[REACH]:
                a, state[REACH] = state[REACH], state[REACH] * _REACH_GROWTH
            while a > 1.25:
                if _jump(form, earlier, earlier + size, update, a, ridge, point):
                    invoke(work, (prepare, np.int64(ALONE)))
                    if allowed[findings[0]]:
                        state[PHASE] = JUMPED
                        return
                a = (a + 1) / 2
        copy(update, point, size)

    return body


@inlined
def _tail(form: Integers) -> int:
    """The numbers in a point's weights and factors."""
    return form[K] + form[N] * form[CELL]


@inlined
def _stride(
    form: Integers, first: Doubles, second: Doubles, third: Doubles, weights: Doubles
) -> float:
    """|r| / |v|, with each parameter in units of its standard error, so that no column's units
    matter.
    """
    k, d, along = form[K], form[D], form[ALONG]
    rr = vv = 0.0
    for c in range(k):
        start = k + k * d + c * form[ACROSS]
        variances = third + start
        for i in range(1 + d + form[CELL]):
            if i == 0:
                at, unit = c, 1.0
            elif i <= d:
                at, unit = k + c * d + i - 1, math.sqrt(variances[(i - 1) * along])
            else:
                row, column = divmod(i - 1 - d, d) if along > 1 else (i - 1 - d, i - 1 - d)
                at = start + i - 1 - d
                unit = math.sqrt(2 * variances[row * along]) * math.sqrt(variances[column * along])
            r = (second[at] - first[at]) / unit
            v = (third[at] - second[at]) / unit - r
            rr, vv = rr + weights[c] * r * r, vv + weights[c] * v * v
    return math.sqrt(rr / vv) if vv > 0 else 1.0


@inlined
def _jump(
    form: Integers,
    first: Doubles,
    second: Doubles,
    third: Doubles,
    a: float,
    ridge: Doubles,
    point: Doubles,
) -> bool:
    """Write all of `point` but its factors. False if a variance fell under what EM can give."""
    k, d, along = form[K], form[D], form[ALONG]
    free, total, fine = k + k * d + form[N] * form[CELL], 0.0, True
    for i in range(free):
        r = second[i] - first[i]
        point[i] = first[i] + 2 * a * r + a * a * (third[i] - second[i] - r)
    for c in range(k):
        total += math.exp(point[c])
    for c in range(k):
        point[c] -= math.log(total)
        point[free + c] = math.exp(point[c])
        fine &= point[free + c] > 0
        for j in range(d):
            at = k + k * d + c * form[ACROSS] + j * along
            fine &= point[at] >= min(ridge[j], third[at]) * 0.999
    return fine
