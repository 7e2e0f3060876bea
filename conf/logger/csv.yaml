# Writes each pass's validation metrics to `logs` in the run's folder.
csv:
  _target_: lightning.pytorch.loggers.CSVLogger
  save_dir: ${output_dir}
  name: logs
