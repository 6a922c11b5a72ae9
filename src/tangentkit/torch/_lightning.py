"""A monitor in Lightning's training loop. This file is imported only on use."""

from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer


class MonitorCallback(Callback):
    def __init__(self, start: Callable[[LightningModule], Any]) -> None:
        self._start, self._first_step = start, 0
        self.monitor: Any = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self.monitor, self._first_step = self._start(pl_module), trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, *arguments: Any, **keywords: Any) -> None:
        if self.monitor is None:
            return
        if measures := self.monitor.record(trainer.global_step - self._first_step):
            named = {f"tangentkit/{name}": value for name, value in measures.items()}
            # LightningModule.log would drop those that fall between its own intervals.
            for logger in trainer.loggers:
                logger.log_metrics(named, trainer.global_step)
