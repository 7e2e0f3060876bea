"""Run a trial under Lightning's trainer, with its early stopping and the user's observers.

A step of Lightning's is a block of samples: one for each sample would be far too slow.
"""

import logging
import signal
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import nn
from torch.optim import Optimizer

from fvsvm.runtime import distributed
from fvsvm.runtime.errors import FvsvmError
from fvsvm.training.config import Observers
from fvsvm.training.loop import Checkpointer, State
from fvsvm.training.solver import Block
from fvsvm.training.trial import Trial

EPOCHS_LEFT = "epochs_left"  # under the stopping rule; Lightning's early stopping monitors it
OBSERVERS: dict[str, type] = {"callbacks": Callback, "logger": Logger}
_IN_MEMORY = "fvsvm-in-memory.ckpt"  # the name under which `_LoopState` takes a checkpoint


class Loader:
    """A sequence of batches as one data loader. Lightning would take a list for several."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)


class BlockSgd(Optimizer):
    """The optimizer that Lightning sees. It takes a block's steps, which need no gradients."""

    def __init__(self, trial: Trial) -> None:
        svms = [solver.svm for solver in trial.solvers]
        super().__init__([svm.weights.bias for svm in svms], {"lr": svms[0].candidates[0].eta})
        self._trial = trial

    def step(self, closure: Callable[[], Any], *, fold: int, block: Block) -> None:  # type: ignore[override]
        closure()  # Lightning's hooks
        self._trial.step(fold, block)


class SvmModule(LightningModule):
    """A trial as a Lightning module. It logs ``val/top1`` and the like, and ``train/objective``."""

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.automatic_optimization = False
        # A module and its trainer form a cycle, which would keep the weights for a long time.
        self._trial: Trial = weakref.proxy(trial)

    def configure_optimizers(self) -> Optimizer:
        return BlockSgd(self._trial)

    def train_dataloader(self) -> Loader:
        return Loader(self._trial.steps())

    def val_dataloader(self) -> Loader:
        return Loader([0])

    def transfer_batch_to_device(self, batch: Any, *_: Any, **__: Any) -> Any:
        """Leave the batch as it is: it only names a block, which the solver reads."""
        return batch

    def on_train_epoch_start(self) -> None:
        self._trial.begin_epoch()

    def training_step(self, batch: tuple[int, Block]) -> None:
        optimizer: Any = self.optimizers()
        optimizer.step(fold=batch[0], block=batch[1])

    def validation_step(self, _: int) -> None:
        self._metrics = self._trial.end_epoch()

    def on_validation_epoch_end(self) -> None:
        self.log_dict(self._metrics)

    def on_train_epoch_end(self) -> None:
        if not self._trial.validates:
            self._trial.end_epoch()
        self.log(EPOCHS_LEFT, float(self._trial.epochs_left()), logger=False)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Add the solvers' weights, which Lightning does not find by itself."""
        svms = nn.ModuleList(solver.svm for solver in self._trial.solvers)
        checkpoint["state_dict"] = svms.state_dict(prefix="svms.")


def run_round(trial: Trial, checkpointer: Checkpointer, observers: Observers, saved: State) -> None:
    """Train the trial's candidate to its end. ``saved`` is the state of a loop cut short."""
    loop, device, epochs = _LoopState(saved), trial.space.device, trial.max_epochs
    # The trial logs how many epochs its rule still allows, so the callback needs no patience.
    stopping = EarlyStopping(EPOCHS_LEFT, patience=epochs + 1, stopping_threshold=1)
    callbacks: list[Callback] = [
        stopping,
        *(observers.callbacks if distributed.is_rank_zero() else ()),
    ]
    if distributed.world_size() > 1 and observers.callbacks:
        callbacks.append(_StopTogether())
    checkpointer.begin_round()
    with quiet_lightning():
        trainer = Trainer(
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            plugins=[LightningEnvironment(), loop],  # each rank has a trainer of its own
            max_epochs=epochs,
            callbacks=[*callbacks, _SaveEpochs(checkpointer, loop)],
            logger=(distributed.is_rank_zero() and list(observers.loggers)) or False,
            default_root_dir=observers.folder,
            enable_progress_bar=False,
            enable_model_summary=False,
            inference_mode=False,  # weights that are copied in validation go on training
            log_every_n_steps=1,
            num_sanity_val_steps=0,
            limit_val_batches=None if trial.validates else 0,
        )
        try:
            trainer.fit(SvmModule(trial), ckpt_path=_IN_MEMORY if saved else None)
        except SIGTERMException:  # Lightning would exit with status 0
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit as stop:  # Lightning turns Ctrl-C into an exit, and then ignores it
            if isinstance(stop.__context__, KeyboardInterrupt):
                raise stop.__context__ from None
            raise
    trial.finish()
    checkpointer.save()


def require_shareable(observer: object, key: str) -> None:
    """Refuse a callback that would save the weights of one rank among several."""
    if isinstance(observer, Checkpoint) and distributed.world_size() > 1:
        raise FvsvmError(
            f"{key} would save one rank's columns of the weights: leave it out, or use one device."
        )


class _LoopState(TorchCheckpointIO):
    """Lightning's checkpoint of its loop and callbacks, which is saved beside the trial's state."""

    def __init__(self, state: State) -> None:
        super().__init__()
        self.state = state

    def save_checkpoint(self, checkpoint: State, path: Any, storage_options: Any = None) -> None:
        if path == _IN_MEMORY:
            self.state = checkpoint | {"state_dict": {}}  # the trial saves the weights
        else:  # one of the user's callbacks
            super().save_checkpoint(checkpoint, path, storage_options)

    def load_checkpoint(self, *_: Any, **__: Any) -> State:
        return self.state


# Lightning calls checkpoint callbacks last, so these two know whether any other has asked to stop.


class _StopTogether(Checkpoint):
    """Stops all ranks when the user's callbacks, which run on the first, stop that one."""

    def _follow(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        trainer.should_stop = distributed.broadcast(trainer.should_stop)

    on_train_start = on_train_batch_end = on_validation_end = on_train_epoch_end = _follow


class _SaveEpochs(Checkpoint):
    """Saves the trial between epochs, with the state of Lightning's loop."""

    def __init__(self, checkpointer: Checkpointer, loop: _LoopState) -> None:
        # The checkpointer holds the trial.
        self._checkpointer, self._loop = weakref.proxy(checkpointer), loop

    def on_train_epoch_end(self, trainer: Trainer, *_: Any) -> None:
        def loop_state() -> State:
            trainer.save_checkpoint(_IN_MEMORY)
            return self._loop.state

        if not trainer.should_stop:
            self._checkpointer.save_if_due(loop_state)


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hide Lightning's tips and banner, and its warnings about choices made here on purpose."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels, on_interrupt = [logger.level for logger in loggers], signal.getsignal(signal.SIGINT)
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch
            warnings.filterwarnings("ignore", ".*sync_dist=True")  # all ranks log the same values
            warnings.filterwarnings("ignore", "GPU available but not used")
            warnings.filterwarnings("ignore", "The `srun` command is available")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        if signal.getsignal(signal.SIGINT) != on_interrupt:
            signal.signal(signal.SIGINT, on_interrupt)
