import logging

from jobmaster import job


@job(takes_context=True, max_retries=0)
def ramble(context, length):
    text = f"start {'x' * length} end"
    logging.getLogger(__name__).warning(text)
    context.progress(1, message=text)
    raise ValueError(text)
