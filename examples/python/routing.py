"""A mixture of experts' router, written for each thread. A warp picks one token's best experts with shuffles."""

import tilemlir.language as T

EXPERTS, CHOSEN, WARPS = 128, 4, 4
EACH = EXPERTS // 32
tokens = T.dynamic("tokens")


@T.prim_func
def route(
    Logits: T.Tensor((tokens, EXPERTS), T.float32),
    Experts: T.Tensor((tokens, CHOSEN), T.int32),
    Weights: T.Tensor((tokens, CHOSEN), T.float32),
):
    """The experts with the largest logits, the lower number first among equals, and the softmax of those logits."""
    with T.Kernel(T.ceildiv(tokens, WARPS), threads=32 * WARPS) as block:
        token, lane = block * WARPS + T.get_warp_idx(), T.get_lane_idx()
        if token >= tokens:
            T.thread_return()
        logits = T.alloc_local((EACH,), T.float32)
        for k in T.vectorized(EACH):
            logits[k] = Logits[token, lane * EACH + k]

        # Lane r keeps the expert of rank r.
        kept_logit, kept_expert = -T.infinity(T.float32), 0
        for rank in T.serial(CHOSEN):
            best = T.warp_reduce_max(max(logits[k] for k in range(EACH)))
            candidates = (lane * EACH + k if logits[k] == best else EXPERTS for k in range(EACH))
            expert = T.warp_reduce_min(T.int32(min(candidates)))
            for k in T.serial(EACH):
                if lane * EACH + k == expert:
                    logits[k] = -T.infinity(T.float32)
            if lane == rank:
                kept_logit, kept_expert = best, expert

        weight = T.exp(kept_logit - T.shfl_sync(kept_logit, 0))
        total = T.warp_reduce_sum(weight)
        if lane < CHOSEN:
            Experts[token, lane] = kept_expert
            Weights[token, lane] = weight / total
