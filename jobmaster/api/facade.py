"""The module-level calls of the public API. They import the store late, when the app registry is ready."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack
from uuid import UUID

from asgiref.sync import sync_to_async

from jobmaster.api.frames import hiding_arguments
from jobmaster.values.options import CallOptions, clean_call_options

if TYPE_CHECKING:
    from jobmaster.models import Job


@hiding_arguments
def enqueue(
    name: str, /, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None, **options: Unpack[CallOptions]
) -> "Job":
    """Enqueue a job by name, whether this process has its code or a worker has published it."""
    from jobmaster.store.cluster import catalog
    from jobmaster.store.jobs import enqueue

    return enqueue.enqueue_one(catalog.find(name), clean_call_options(options), args, {} if kwargs is None else kwargs)


@hiding_arguments
async def aenqueue(
    name: str, /, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None, **options: Unpack[CallOptions]
) -> "Job":
    return await sync_to_async(lambda: enqueue(name, args, kwargs, **options))()


def get_job(job_id: UUID | str) -> "Job":
    """Find a job in whichever cluster and database it is now, or raise `UnknownJob`."""
    from jobmaster.store.cluster import lookup

    return lookup.get_job(job_id)
