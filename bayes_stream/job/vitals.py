"""How a local job is keeping up. It is read from outside, so it is right even if the job sticks."""

from contextlib import suppress

from bayes_stream.formats import storage
from bayes_stream.formats.checkpoints.saved import Saved
from bayes_stream.job.sources import Options
from bayes_stream.job.sources.ledger import Ledger, signature
from bayes_stream.job.sources.listing import Listing


def vitals(folder: str) -> dict[str, float]:
    with suppress(OSError, ValueError):
        if not storage.is_remote(folder) and (last := Saved(folder).manifest):
            known, backlog = Ledger(last.positions.get("files", {})).known, 0
            for path in Listing(last.files, Options(follow=True, out=folder)).paths():
                size, own = (signature(path) or (0, 0))[0], known.get(path)
                read = 0 if not own else own.seen[0] if own.seen else own.position.done
                backlog += size - read if size >= read else size  # it may have been rotated
            return {"took": last.took} | ({"backlog": backlog} if last.files else {})
    return {}
