"""What a shard in a pipeline starts from, and leaves behind."""

from dataclasses import dataclass

from bayes_stream.formats import storage
from bayes_stream.formats.checkpoints import appending, logfile
from bayes_stream.formats.checkpoints.logfile import Entry
from bayes_stream.formats.checkpoints.saved import Saved, shard_files
from bayes_stream.learner.events import Batch, Erasure, decode_batches, encode_batches
from bayes_stream.learner.output import Output
from bayes_stream.learner.shards import origins
from bayes_stream.learner.shards.recipe import Recipe
from bayes_stream.learner.shards.shard import (
    CHECKPOINT_EVERY,
    Block,
    Shard,
)


@dataclass(frozen=True)
class Durability:
    """Where a shard comes from when its state is empty, and what it leaves behind.

    With `commits`, the runner keeps nothing: each block gives a `Commit`, which the caller adds to
    the checkpoint before it sends the next.
    """

    checkpoint: str | None = None
    start_from: str | None = None
    every: float = CHECKPOINT_EVERY
    launch: int = 0
    keyed: bool = False
    commits: bool = False
    bounded: bool = False

    @property
    def passing(self) -> bool:
        """Whether nothing will read the state after this launch."""
        return self.bounded and not self.checkpoint

    def launch_with(self, digest: int, number: int, shards: int) -> int:
        """If the last launch had this very input, its later steps may have failed. So we go back
        to where it began, and give its predictions again."""
        files = shard_files(self.checkpoint) if digest and self.checkpoint else []
        own = [f for f in files if f.final and (f.shards != shards or f.shard == number)]
        return own[-1].launch if own and own[-1].digest == digest else 0

    def origin(self, recipe: Recipe, number: int, shards: int, launch: int) -> list[Entry]:
        # This launch's own checkpoints are ahead of a runner that is replaying its input.
        if self.checkpoint and (saved := Saved(self.checkpoint, launch or self.launch)):
            origins.require_same(saved.settings, recipe.settings, saved.folder)
            if saved.has(number, shards) or not self.start_from:
                return origins.entries_in(saved, number, shards)
        if self.start_from:
            saved = Saved(self.start_from).required()
            return list(origins.carried_over(saved, recipe, self.keyed, number, shards))
        return []

    def erase_from_origin(
        self, recipe: Recipe, number: int, shards: int, block: Block, launch: int
    ) -> None:
        """An earlier launch's file has to stay, in case this one is replayed."""
        folder, work = self.checkpoint or "", dict[str, list[Batch]]()
        for key, data in block.batches.items():
            for batch in decode_batches(data):
                if erasures := [event for event in batch.events if type(event) is Erasure]:
                    work.setdefault(key, []).append(Batch("", [*erasures], batch.untyped))
        for file in shard_files(folder):
            if file.launch < (launch or self.launch) and (file.shard, file.shards) == (
                number,
                shards,
            ):
                with storage.open_file(path := storage.join(folder, file.name)) as opened:
                    settings, entries = logfile.read(opened, path)
                    shard = Shard(map(recipe.up_to_date, entries))
                known = {key: encode_batches(work[key]) for key in shard.logs.last_stamps([*work])}
                shard.apply(known, recipe, Output())
                blocks = appending.blocks_of(shard.logs.entries())
                storage.write(path, logfile.header(settings), *blocks)
