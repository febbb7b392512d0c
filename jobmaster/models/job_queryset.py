from typing import TYPE_CHECKING, Self
from uuid import UUID

from jobmaster.exceptions import InvalidTransition
from jobmaster.models.clustered import ClusteredQuerySet
from jobmaster.models.tracked import Values
from jobmaster.values.text import one_line

if TYPE_CHECKING:
    from jobmaster.models.jobs import Job


class JobQuerySet(ClusteredQuerySet["Job"]):
    """Each action works in batches, passes over the jobs that it does not apply to, and returns how many it changed."""

    def tagged(self, tag: str, *, before: UUID | str | None = None) -> Self:
        """Newest first. For the next page, give the last job's id as `before`."""
        older = {"tag_rows__job_id__lt": before} if before else {}
        return self.filter(tag_rows__text=one_line(tag.strip()), **older).order_by("-tag_rows__job_id")

    def retry(self, *, from_start: bool = False) -> int:
        from jobmaster.store.jobs import operations

        return (operations.RESTART if from_start else operations.RETRY).apply_to_all(self)

    def cancel(self) -> int:
        from jobmaster.store.jobs import operations

        return operations.CANCEL.apply_to_all(self)

    def run_now(self) -> int:
        from jobmaster.store.jobs import operations

        return operations.RUN_NOW.apply_to_all(self)

    def release(self) -> int:
        from jobmaster.store.jobs import operations

        return operations.RELEASE.apply_to_all(self)

    def _check_new(self, rows: list["Job"], db: str, overwritten: list[str]) -> None:
        from jobmaster.store.jobs import edits

        if overwritten:
            raise InvalidTransition("bulk_create() cannot overwrite jobs. Use bulk_update().")
        for job in rows:
            edits.check_new(job).require_in(db)

    def _update_rows(self, values: Values) -> int:
        from jobmaster.store.jobs import edits

        return edits.update(self, values)

    def _delete_rows(self) -> tuple[int, dict[str, int]]:
        from jobmaster.store.jobs import deleting

        return deleting.delete_all(self)
