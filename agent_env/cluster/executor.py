"""The executor for a Ray cluster. Each of its actors holds the executor of its own machine."""

import hashlib
import weakref
from functools import cache, partial

import ray

from agent_env.cluster.actor import code_version, node_executor
from agent_env.cluster.driver_pool import DriverPool
from agent_env.cluster.handle import ActorSpec
from agent_env.cluster.places import kind_of
from agent_env.cluster.pool import RayPool
from agent_env.execution.executor import Executor
from agent_env.execution.verdict_cache import VerdictCache
from agent_env.records import ScoringOptions
from agent_env.sandbox.host.local import cache_folder


def cluster_executor(address: str, options: ScoringOptions) -> Executor:
    options = options.model_copy(update={"device": options.device or "cuda"})
    context = repr((options, code_version()))
    spec = ActorSpec(partial(node_executor, options), hashlib.sha256(context.encode()).hexdigest()[:16])
    # The caller has a cache of its own, since a resubmission may go to another node than the first did.
    folder = cache_folder() if options.reuse == "all" else None
    pool = (RayPool if ray.is_initialized() else DriverPool)(address, options, spec)
    verdicts = VerdictCache(folder, cache(lambda: kind_of(pool.machine()) + context)) if folder else None
    executor = Executor(pool, verdicts)
    # For a caller that drops its environment without closing it.
    weakref.finalize(executor, pool.abandon)
    return executor
