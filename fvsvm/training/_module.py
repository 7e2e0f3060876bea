"""A trial as a Lightning module. A step is a block: one for each sample would be far too slow."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lightning.pytorch import LightningModule
from torch import nn
from torch.optim import Optimizer

from fvsvm.training._solver import Block
from fvsvm.training._trial import Trial

EPOCHS_LEFT = "epochs_left"  # under the stopping rule; Lightning's early stopping monitors it


class Loader:
    """Lightning would take a list for several loaders."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)


class BlockSgd(Optimizer):
    """Takes a block's steps. They need no gradients, and their η is its ``lr``."""

    def __init__(self, trial: Trial) -> None:
        svms = [solver.svm for solver in trial.solvers]
        super().__init__([svm.weights.bias for svm in svms], {"lr": svms[0].candidates[0].eta})
        self._trial = trial

    def step(self, closure: Callable[[], Any], *, fold: int, block: Block) -> None:  # type: ignore[override]
        closure()  # Lightning's hooks
        self._trial.step(fold, block)


class SvmModule(LightningModule):
    """Logs the validation metrics as ``val/top1`` and so on, and ``train/objective``."""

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
        """A batch only names a block. The solver reads it."""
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
        """The weights belong to the solvers, so Lightning does not find them by itself."""
        svms = nn.ModuleList(solver.svm for solver in self._trial.solvers)
        checkpoint["state_dict"] = svms.state_dict(prefix="svms.")
